//! What launchers tell a process of its place in a job.

use std::collections::HashSet;
use std::ffi::OsStr;

use super::job::all_processes;
use super::{Environment, Tid, current_environment, environment_of};

/// The most particular launcher comes first, since torchrun and mpirun can run inside srun.
pub const RANK_VARIABLES: [&str; 5] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
/// For each of those launchers, the number of ranks and what tells its jobs apart.
const JOB_VARIABLES: [(&str, &[&str]); 5] = [
    ("WORLD_SIZE", &["MASTER_ADDR", "MASTER_PORT"]),
    ("OMPI_COMM_WORLD_SIZE", &["PMIX_NAMESPACE"]),
    ("SLURM_NTASKS", &["PMIX_NAMESPACE"]),
    ("PMI_SIZE", &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
    ("SLURM_NTASKS", &["SLURM_JOB_ID", "SLURM_STEP_ID"]),
];
const MOST_RANKS: u32 = 1 << 20;

#[derive(Default)]
pub struct Membership {
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub job: Option<String>,
    /// The ranks that were started on this machine, where the launcher tells.
    pub neighbours: Vec<u32>,
}

impl Membership {
    /// Also one that the process has given itself, as the workers of `torch.multiprocessing.spawn` do.
    pub fn of(pid: Tid) -> Self {
        let (given, own) = (Self::at_start(pid), Self::told_by(&current_environment(pid)));
        // Scripts copy Slurm's numbers to RANK and WORLD_SIZE, and a rank that has yet to do so is of the same job.
        let is_copy =
            own.rank == given.rank && own.world_size.is_none_or(|size| Some(size) == given.world_size);
        if is_copy || own.rank.is_none() { given } else { own }
    }

    /// Cheap enough for every process of the machine.
    fn at_start(pid: Tid) -> Self {
        Self::told_by(&environment_of(pid))
    }

    fn told_by(environment: &Environment) -> Self {
        let text = |name: &str| environment.get(OsStr::new(name))?.to_str();
        let number = |name: &str| text(name)?.trim().parse::<u32>().ok();
        let count = |name: &str| number(name).filter(|&count| count <= MOST_RANKS);
        let mut launchers = RANK_VARIABLES.into_iter().zip(JOB_VARIABLES);
        let found = launchers.find_map(|(variable, job)| Some((variable, number(variable)?, job)));
        let Some((variable, rank, (size, names))) = found else { return Self::default() };
        let (world_size, name): (_, Vec<_>) =
            (count(size), names.iter().filter_map(|name| text(name)).collect());
        let neighbours = || -> Option<Vec<u32>> {
            Some(match variable {
                "RANK" => (rank.checked_sub(number("LOCAL_RANK")?)?..=u32::MAX)
                    .take(count("LOCAL_WORLD_SIZE")? as usize)
                    .collect(),
                "SLURM_PROCID" => text("SLURM_GTIDS")?.split(',').filter_map(|id| id.parse().ok()).collect(),
                _ => (0..count("OMPI_COMM_WORLD_LOCAL_SIZE").filter(|&local| Some(local) == world_size)?)
                    .collect(),
            })
        };
        let job = (!name.is_empty()).then(|| name.join(":"));
        Self { rank: Some(rank), world_size, job, neighbours: neighbours().unwrap_or_default() }
    }
}

/// The one that its launcher has given it.
pub fn rank_of(pid: Tid) -> Option<u32> {
    Membership::at_start(pid).rank
}

/// The ranks of this process's job that were started on this machine, and that no process has any more.
pub fn dead_neighbours(pid: Tid) -> Vec<u32> {
    let Membership { job, mut neighbours, .. } = Membership::at_start(pid);
    let living = all_processes().map(|process| Membership::at_start(Tid(process.pid)));
    let living: HashSet<u32> = living.filter(|it| it.job == job).filter_map(|it| it.rank).collect();
    neighbours.retain(|rank| !living.contains(rank));
    neighbours
}
