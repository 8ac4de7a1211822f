#![no_main]

use warpscope_debugger::expression::Expression;
use warpscope_debugger::{Session, Target};

thread_local! {
    static SESSION: Session = Session::open(&Target::Bytes(warpscope_fuzz::RECORDING), false).unwrap();
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(expression) = Expression::parse(text) else { return };
    SESSION.with(|session| {
        let lane = session.lane(session.most_telling_thread().unwrap()).unwrap().unwrap();
        let _ = expression.evaluate(&lane.frame(0).unwrap()).map(|value| value.to_string());
        expression.rules_out(&lane);
    });
});
