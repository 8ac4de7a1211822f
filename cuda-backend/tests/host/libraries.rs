//! The dynamic linker, symbols and thread-local storage.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use warpscope_backend::host::*;

use crate::support::*;

static PLUGIN: LazyLock<PathBuf> =
    LazyLock::new(|| compile("host_plugin.c", "host_plugin.so", &["-shared", "-fPIC"]));

fn launch_loader() -> Process {
    Process::launch(&command(&*SCENES, &["loads", PLUGIN.to_str().unwrap()])).unwrap()
}

/// The `link_map`s, in the order of loading.
fn link_maps(process: &Process) -> Vec<HostAddress> {
    let base = auxv_value(&auxv(process.pid()).unwrap(), libc::AT_BASE).unwrap();
    let linker = mapped_files(process.pid()).unwrap().into_iter().find(|file| file.start == base).unwrap();
    let r_debug = LoadedFile::open(process.pid(), &linker).unwrap().symbol("_r_debug").unwrap();
    let follow = |field: u64| Some(HostAddress(process.word(HostAddress(field)))).filter(|next| next.0 != 0);
    std::iter::successors(follow(r_debug.0 + 8), |map| follow(map.0 + 24)).collect()
}

#[test]
fn the_linker_hook_announces_a_library_before_it_runs() {
    let mut process = launch_loader();
    let linker = Linker::find(&process).unwrap();
    assert!(!linker.is_consistent(&process));
    process.set_hook(linker.hook, true).unwrap();
    let plugin = loop {
        assert_eq!(process.go(), Event::Hook { tid: process.pid(), address: linker.hook });
        if let Some(plugin) = process.file(&PLUGIN).filter(|_| linker.is_consistent(&process)) {
            break plugin;
        }
    };
    let add = plugin.symbol("plugin_add").unwrap();
    assert_eq!(plugin.function_at(HostAddress(add.0 + 4)).as_deref(), Some("plugin_add"));
    assert_eq!((plugin.symbol("absent"), plugin.function_at(HostAddress(0))), (None, None));
    assert!(plugin.section(".dynstr").unwrap().windows(10).any(|name| name == b"plugin_add"));
    process.set_breakpoint(add, true).unwrap();
    assert_eq!(process.go_on(), stopped(process.pid(), Cause::Breakpoint));
    assert_eq!(process.register(process.pid(), Registers::RDI), 234);
}

#[test]
fn each_thread_has_its_own_variable() {
    let mut process = launch("threads");
    process.set_hook(process.address("mark"), true).unwrap();
    for _ in 0..20 {
        let Event::Hook { tid, .. } = process.go() else { panic!() };
        let address = process.thread_local(tid, link_maps(&process)[0], 0).unwrap();
        assert_eq!(process.word(address), 11 * process.register(tid, Registers::RDI));
    }
}

#[test]
fn a_loaded_librarys_variable_exists_from_its_first_use() {
    let mut process = launch_loader();
    let pid = process.pid();
    process.set_hook(process.address("mark"), true).unwrap();
    process.go();
    let plugin = *link_maps(&process).last().unwrap();
    assert!(matches!(process.thread_local(pid, plugin, 0), Err(HostError::ThreadLocal(_))));
    process.go_on();
    assert_eq!(process.word(process.thread_local(pid, plugin, 0).unwrap()), 1000 + 234);
}

#[test]
fn a_static_program_has_symbols_and_variables_but_no_linker() {
    let program = compile("host_scenes.c", "host_scenes_static", &["-static"]);
    let mut process = Process::launch(&command(&program, &["threads"])).unwrap();
    assert_eq!(Linker::find(&process), None);
    process.set_hook(process.file(&program).unwrap().symbol("mark").unwrap(), true).unwrap();
    let Event::Hook { tid, .. } = process.go() else { panic!() };

    use object::{Object, ObjectSymbol};
    let bytes = map_file(&program).unwrap();
    let offset = object::File::parse(&*bytes).unwrap().symbol_by_name("own_number").unwrap().address();
    let address = process.thread_local(tid, HostAddress(0), offset).unwrap();
    assert_eq!(process.word(address), 11 * process.register(tid, Registers::RDI));
}

#[test]
fn a_deleted_program_still_has_symbols() {
    let program = compile("host_scenes.c", "host scenes to delete", &[]);
    let process = Process::launch(&command(&program, &["steps"])).unwrap();
    let main = process.file(&program).unwrap().symbol("main").unwrap();
    std::fs::remove_file(&program).unwrap();
    let deleted = PathBuf::from(format!("{} (deleted)", program.display()));
    assert_eq!(process.file(&deleted).unwrap().symbol("main"), Some(main));
}

#[test]
fn other_files_are_refused() {
    let us = Tid(std::process::id() as i32);
    let open =
        |path: &Path| LoadedFile::open(us, &Mapping { start: 0, end: 0, offset: 0, path: path.into() });
    let empty = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(open(empty.path()), Err(HostError::NotElf(_))));
    assert!(matches!(open(Path::new("/dev/null")), Err(HostError::File { .. })));
}
