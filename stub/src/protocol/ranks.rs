//! The server's side of `ranks.py`, and the commands that list a job's processes and move among them.

use warpscope_debugger::inspect::Member;
use warpscope_debugger::model::Tid;
use warpscope_debugger::program::{counted, printable};
use warpscope_debugger::tools::commands::Outcome;

use crate::client::inferior::Inferior;
use crate::protocol::server::{Selection, Server};

type Answer = Result<(Outcome, Option<Selection>), String>;

fn member_of(inferior: &Inferior) -> Member {
    inferior.job.machine().member.unwrap_or_else(|| Member::of(inferior.pid()))
}

impl Server {
    /// `None` for any other command.
    pub(crate) fn answer_for_ranks(&mut self, line: &str) -> Option<Answer> {
        let text = |text| Some(Ok((Outcome::text(text), None)));
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["ended-ranks"] => text(self.processes.ended.iter().map(|(pid, _)| format!("{pid} ")).collect()),
            ["unknown-ranks"] => text(self.unknown_ranks()),
            ["first-rank"] => Some(self.go_to_first_rank()),
            ["info", "cuda", "ranks"] | ["cuda", "rank", ..] if self.host().is_none() => {
                Some(Err("Only a live program has ranks.".into()))
            }
            ["info", "cuda", "ranks"] => text(self.list_ranks()),
            ["cuda", "rank"] => text(format!("{}\n", member_of(self.inferior.as_ref()?).in_full())),
            ["cuda", "rank", rank] => Some(self.go_to_rank(rank)),
            _ => None,
        }
    }

    /// The PIDs that gdb has yet to attach to, in the order of their ranks.
    fn unknown_ranks(&self) -> String {
        let mut unknown: Vec<_> =
            self.inferiors().filter(|it| !it.is_known_to_gdb()).map(member_of).collect();
        unknown.sort();
        unknown.iter().map(|member| format!("{} ", member.pid)).collect()
    }

    /// The first that has warps, or else a context.
    fn go_to_first_rank(&mut self) -> Answer {
        let is_idle = |it: &Inferior| !it.job.machine().gpu().warps().is_ok_and(|warps| !warps.is_empty());
        let first =
            self.inferiors().min_by_key(|it| (!it.job.process.has_context(), is_idle(it), member_of(it)));
        self.go_to(first.ok_or("The program is not being run.")?.pid())
    }

    fn go_to_rank(&mut self, rank: &str) -> Answer {
        let has_rank = |it: &&Inferior| member_of(it).rank.is_some_and(|own| rank.parse() == Ok(own));
        // A launcher can have the variable too.
        let found = self.inferiors().filter(has_rank).min_by_key(|it| !it.job.process.has_context());
        let missing = || format!("No process has rank {}. `info cuda ranks` lists them.", printable(rank));
        self.go_to(found.ok_or_else(missing)?.pid())
    }

    fn go_to(&mut self, pid: Tid) -> Answer {
        self.show_stop();
        self.processes.in_view = Some(pid);
        self.within(pid, |server| {
            let inferior = server.inferior.as_mut().ok_or("That process has ended.")?;
            let thread = inferior.most_telling_thread().map_err(|error| error.to_string())?;
            inferior.lanes.mark_seen();
            inferior.intent.select(inferior.lanes.lane_of(thread));
            Ok((Outcome::default(), Some((pid, thread))))
        })
    }

    fn list_ranks(&mut self) -> String {
        self.show_stop();
        let mut all: Vec<_> = self.inferiors().collect();
        all.sort_by_key(|it| member_of(it));
        let row = |inferior: &Inferior| {
            let (Member { rank, pid }, job) = (member_of(inferior), &inferior.job);
            let state = match (job.machine().fault(), job.machine().gpu().warps()) {
                _ if job.machine().host_has_ended() => "ended".into(),
                _ if !job.process.has_context() => "no context".into(),
                (Ok(Some(fault)), _) => fault.to_string(),
                (_, Ok(warps)) if warps.is_empty() => "idle".into(),
                (_, Ok(warps)) => counted(warps.len() as u64, "warp"),
                (_, Err(error)) => error.to_string(),
            };
            let (mark, rank) =
                (if pid.0 == self.pid() { '*' } else { ' ' }, rank.map_or("-".into(), |it| it.to_string()));
            format!("{mark} {rank:>4} {:>8}  {}\n", pid.0, printable(&state))
        };
        format!("  Rank      PID  GPU\n{}", all.into_iter().map(row).collect::<String>())
    }
}
