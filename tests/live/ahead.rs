//! Builds the workloads side by side, since the other tests run one at a time. Its name makes it the first to run.
//!
//! A workload that is missing here is built by the first test that needs it.

use std::sync::Mutex;

use crate::{build, diagnosis, libraries};

/// The flags of nvcc, and the workloads that are built with them.
const WORKLOADS: &[(&str, &str)] = &[
    (
        "-g -G",
        "thrust_cub repeats runtime alternate chatter crumbs deadlock factorial factorials family fault halve hang \
         helpers kinds later launches layers lifetimes nans needle phases reduced reused scribble smooth survivor \
         tiles variety warp_syncs waves",
    ),
    (
        "-O3 -lineinfo",
        "repeats bins causes deadlock deep elected fault late launches layers leaver misaligned needle pacing phases \
         recursion ring smem smooth stalls tiles warp_syncs ../bugs/missed_trailer",
    ),
    ("-g -O3 -lineinfo", "errands family formats halfnorm nans reduced routine scribble"),
    ("-O3 -g -lineinfo", "last_stores lifetimes overruns rank"),
    ("-O3 -g", "badlaunch causes"),
    (
        "-O3",
        "factorial hostptr layers warp_syncs waves ../bugs/argument_values ../bugs/callback_lock \
         ../bugs/device_heap ../bugs/host_vtable ../bugs/nan_sample ../bugs/padded_points ../bugs/polled_event \
         ../bugs/tree_wait",
    ),
    ("--extended-lambda -g -G", "linkage"),
    ("--extended-lambda -O3 -lineinfo", "linkage"),
    ("--extended-lambda -O3", "linkage"),
];

/// The slowest come first.
const OTHER_BUILDS: [fn(); 4] = [
    libraries::build_pytorch_extension,
    || drop(diagnosis::planted_program()),
    || drop(libraries::cublas_program()),
    || drop(libraries::linked_program()),
];

type Build = Box<dyn FnOnce() + Send>;

#[test]
#[ignore = "needs a GPU"]
fn the_workloads_build() {
    let workloads = WORKLOADS.iter().flat_map(|&(flags, names)| {
        names.split(' ').map(move |name| Box::new(move || drop(build(name, flags))) as Build)
    });
    let builds = Mutex::new(OTHER_BUILDS.into_iter().map(|it| Box::new(it) as Build).chain(workloads));
    let next = || builds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| std::iter::from_fn(next).for_each(|build| build()));
        }
    });
}
