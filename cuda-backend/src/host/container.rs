//! A process that has namespaces of its own, as seen from outside.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::files::proc_directory;
use super::{Tid, environment_of};

#[derive(Clone, Copy)]
pub(crate) enum Namespace {
    Mount,
    Pid,
    Network,
}

impl Namespace {
    fn file(self) -> &'static str {
        match self {
            Self::Mount => "ns/mnt",
            Self::Pid => "ns/pid",
            Self::Network => "ns/net",
        }
    }

    pub fn inode(self, pid: Tid) -> Option<u64> {
        proc_directory(pid).join(self.file()).metadata().ok().map(|about| about.ino())
    }

    /// Whether the process has another than ours.
    pub fn separates(self, pid: Tid) -> bool {
        let link = |directory: &Path| directory.join(self.file()).read_link().ok();
        link(&proc_directory(pid))
            .zip(link("/proc/self".as_ref()))
            .is_some_and(|(theirs, ours)| theirs != ours)
    }
}

/// Moves this thread, and so those that it starts from now on.
pub(crate) fn join_network(pid: Tid) -> io::Result<()> {
    let namespace = File::open(proc_directory(pid).join(Namespace::Network.file()))?;
    #[allow(unsafe_code)]
    // SAFETY: it takes an open descriptor, and touches no memory.
    let result = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
    Ok(Errno::result(result).map(drop)?)
}

/// A handle of the file that the process knows by `path`, if its files are not ours. No link leads out of them.
pub fn find_inside(pid: Tid, path: &Path) -> Option<OwnedFd> {
    Namespace::Mount.separates(pid).then_some(())?;
    let root = File::open(proc_directory(pid).join("root")).ok()?;
    let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    openat2(root, path, OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve)).ok()
}

/// What the process takes for its PID.
pub(crate) fn inner_pid(pid: Tid) -> i32 {
    let status = procfs::process::Process::new(pid.0).and_then(|process| process.status());
    status.ok().and_then(|status| status.nspid?.pop()).unwrap_or(pid.0)
}

/// In the process's network.
pub(crate) fn has_abstract_socket(pid: Tid, name: &str) -> bool {
    let table = std::fs::read(proc_directory(pid).join("net/unix")).unwrap_or_default();
    String::from_utf8_lossy(&table).split_whitespace().any(|word| word.trim_matches('@') == name)
}

/// The command that makes the report inside the process's container.
pub(crate) fn report_inside(pid: Tid) -> String {
    let environment = environment_of(pid);
    let variable = |name: &str| environment.get(OsStr::new(name))?.to_str();
    let pod = variable("KUBERNETES_SERVICE_HOST").and(variable("HOSTNAME"));
    let groups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    format!("{} warpscope report --pid {}", way_in(pid, pod, &groups), inner_pid(pid))
}

/// A runtime names a container's control group after its id.
fn way_in(pid: Tid, pod: Option<&str>, groups: &str) -> String {
    let pod = pod.filter(|name| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-'));
    let id = groups.split(|letter: char| !letter.is_ascii_hexdigit()).find(|word| word.len() == 64);
    match (pod, id) {
        (Some(pod), _) => format!("kubectl exec {pod} --"),
        (None, Some(id)) if groups.contains("libpod") => format!("podman exec {id:.12}"),
        (None, Some(id)) if groups.contains("docker") => format!("docker exec {id:.12}"),
        _ => format!("sudo nsenter --target {pid} --all"),
    }
}

#[test]
fn the_way_in_is_that_of_the_containers_runtime() {
    let id = "0123456789abcdef".repeat(4);
    let way = |pod, groups: &str| way_in(Tid(7), pod, &groups.replace("ID", &id));
    assert_eq!(way(None, "0::/system.slice/docker-ID.scope\n"), "docker exec 0123456789ab");
    assert_eq!(way(None, "4:memory:/docker/ID\n"), "docker exec 0123456789ab");
    assert_eq!(way(None, "0::/machine.slice/libpod-ID.scope/container\n"), "podman exec 0123456789ab");
    assert_eq!(
        way(Some("train-0"), "0::/kubepods.slice/cri-containerd-ID.scope\n"),
        "kubectl exec train-0 --"
    );
    assert_eq!(way(Some("a; b"), "0::/user.slice\n"), "sudo nsenter --target 7 --all");
}
