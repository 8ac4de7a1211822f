//! Jobs in containers, seen from outside. The driver is the stand-in, which cannot be reached from another network.

use std::path::Path;
use std::process::Command;

use crate::handshakes::{assert_in_order, assert_left_alone};
use crate::harness::*;
use crate::machines::{BUSES, on_machine, uuid_of};
use crate::stand_in::{DRIVER_580, Driver};
use crate::support::*;

/// Its program, its source and its libcuda are in a folder that is empty outside.
fn start_in_container(driver: &Driver) -> Job {
    let [inside, image] = ["inside", "image"].map(|name| driver.folder().join(name));
    std::fs::create_dir(&inside).unwrap();
    for file in ["libcuda.so.1", "libcudadebugger.so.1"] {
        std::fs::copy(driver.folder().join(file), inside.join(file)).unwrap();
    }
    std::fs::copy("tests/programs/driver_user.c", inside.join("source.c")).unwrap();
    // Outside, this link leads nowhere.
    std::os::unix::fs::symlink(inside.join("source.c"), inside.join("job.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-g", "-pthread"]).arg(inside.join("job.c")).args(["-ldl", "-o"]).arg(inside.join("job"));
    assert_eq!(Transcript::of(cc).status, Some(0));
    std::fs::rename(&inside, &image).unwrap();
    std::fs::create_dir(&inside).unwrap();

    let mut unshare = driver.configure(Command::new("unshare"));
    unshare.args(["--mount", "--pid", "--net", "--kill-child", "--mount-proc", "sh", "-ec"]);
    unshare.arg(r#"mount --bind "$1" "$0"; TMPDIR=$0 exec "$0/job" "$0/libcuda.so.1" load init wait"#);
    let mut job = Job::start(unshare.args([inside, image]));
    job.wait_for("waiting");
    job
}

#[test]
#[ignore = "needs root, namespaces and NVIDIA's headers; scripts/test runs it where it can"]
fn a_report_from_outside_has_the_gpu_and_the_sources() {
    let driver = Driver::new(DRIVER_580).with("STAND_IN_INNER_PID", "1");
    let mut job = start_in_container(&driver);
    for _ in 0..2 {
        let seen = Transcript::of(driver.command(&["report", "--pid", &job.pid.to_string()]));
        seen.has_in_order("The GPU is idle\nanswer_lines at job.c:\nwhile (fgets(line, sizeof line, stdin)");
        assert_eq!(seen.status, Some(0));
        let is_the_jobs =
            |line: &String| line.starts_with("temporary folder=/proc/") && line.ends_with("/inside");
        assert!(driver.take_journal().iter().any(is_the_jobs));
        assert_left_alone(&mut job);
    }
}

#[test]
#[ignore = "needs root, namespaces and NVIDIA's headers; scripts/test runs it where it can"]
fn a_driver_whose_socket_is_not_found_is_left_alone() {
    let driver =
        Driver::new(DRIVER_580).with("STAND_IN_INNER_PID", "1").with("STAND_IN_QUIRK", "other-socket");
    let mut job = start_in_container(&driver);
    let seen = Transcript::of(driver.command(&["report", "--pid", &job.pid.to_string()]));
    assert_eq!(seen.has("the host alone").has("warpscope report --pid 1`").status, Some(3));
    assert!(!driver.take_journal().concat().contains("cudbgApiAttach"));
    assert_left_alone(&mut job);
}

#[test]
#[ignore = "needs root, namespaces and NVIDIA's headers; scripts/test runs it where it can"]
fn without_the_permission_it_says_what_to_run_inside_and_that_works() {
    let driver = Driver::new(DRIVER_580);
    let mut job = start_in_container(&driver);
    let mut unprivileged = driver.configure(with_time_limit("setpriv"));
    unprivileged.args(["--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]).arg(binary());
    unprivileged.args(["report", "--pid", &job.pid.to_string()]);
    let seen = Transcript::of(unprivileged);
    assert_eq!(seen.has("the host alone").has("CAP_SYS_ADMIN").status, Some(3));
    assert!(!driver.take_journal().concat().contains("cudbgApiAttach"));

    let advice = seen.text.split_once("run it there: `").unwrap().1.split_once('`').unwrap().0;
    assert!(advice.ends_with(" warpscope report --pid 1"), "{advice}");
    // If the tests themselves run in a container, the advice is for that one.
    let Some(advice) = advice.strip_prefix("sudo ") else { return };
    let mut inside = driver.configure(with_time_limit("sh"));
    inside.args(["-c", &format!(r#"PATH=$0:$PATH; {advice}"#)]).arg(binary().parent().unwrap());
    assert_eq!(Transcript::of(inside).has("The GPU is idle").status, Some(0));
    assert_left_alone(&mut job);
}

#[test]
#[ignore = "needs root, namespaces and NVIDIA's headers; scripts/test runs it where it can"]
fn the_numbers_of_a_containers_gpus_are_not_the_hosts() {
    // The container has the GPUs of device files 1 and 3, and the second is the first on the bus.
    let [first, second] = [3, 1].map(|minor| uuid_of(BUSES[minor]));
    for (setting, expected) in
        [("", format!("{first},{second}")), ("CUDA_VISIBLE_DEVICES=1,7,0 ", second.clone())]
    {
        let driver = Driver::new(DRIVER_580);
        let words = driver.command_line(&format!("{setting}load init wait"));
        let mut program = driver.configure(Command::new(&words[0]));
        let mut job = Job::start(&on_machine(driver.folder(), &[1, 3], program.args(&words[1..])));
        job.wait_for("waiting");
        let report = driver.command(&["report", "--pid", &job.pid.to_string()]);
        Transcript::of(on_machine(driver.folder(), &[0, 1, 2, 3], &report)).has("The GPU is idle");
        assert_in_order(&driver.take_journal(), &[&format!("devices={expected} order=default")]);
    }
}

#[test]
#[ignore = "needs root, namespaces and NVIDIA's headers; scripts/test runs it where it can"]
fn the_doctor_names_a_forward_compatible_driver() {
    for (release, is_newer) in [("580.65.06", true), ("535.183.01", false)] {
        let driver = Driver::new(DRIVER_580);
        let (link, file) = (driver.folder().join("libcuda.so.1"), format!("libcuda.so.{release}"));
        std::fs::rename(&link, driver.folder().join(&file)).unwrap();
        std::os::unix::fs::symlink(Path::new(&file), link).unwrap();
        let seen =
            Transcript::of(on_machine(driver.folder(), &[0], &driver.command(&["doctor", "--no-self-test"])));
        let words = "forward-compatible over the kernel module of 535.183.01";
        assert_eq!(seen.has(release).text.contains(words), is_newer);
    }
}
