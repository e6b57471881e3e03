use std::process::Command;

use monitor::symbols::{Options, Symbols};
use monitor_core::observation::libc::Libc;

use crate::fixture::*;

fn with_libc_debug_file() -> Symbols {
    Symbols::start(Options { debug_dirs: Vec::new(), ..options() }).unwrap()
}

#[test]
fn inlined_frames_have_their_file_and_line() {
    let text = std::fs::read_to_string(source("blocked.c")).unwrap();
    let line = text.lines().position(|line| line.contains("the blocking line")).unwrap() as u32 + 1;
    for flags in ["-O2 -g", "-O2 -gdwarf-4 -gz", "-O2 -g -Wl,--compress-debug-sections=zstd"] {
        let stack = Program::blocked(flags).run("mutex").stack(&mut symbols());
        let own: Vec<_> = stack.frames.iter().filter(|frame| !frame.glibc).collect();
        assert_eq!(own[0].function.as_deref(), Some("take_inlined"), "{flags}");
        assert!(own[0].inlined && own[0].file.as_ref().unwrap().ends_with("blocked.c"));
        assert_eq!((own[0].line, own[0].module.as_deref()), (Some(line), Some("program")));
        assert_eq!((own[1].function.as_deref(), own[1].inlined), (Some("inner"), false));
    }
}

#[test]
fn an_unnamed_function_does_not_take_its_neighbours_name() {
    let stack = Program::blocked("-O0 -s -rdynamic").run("mutex").stack(&mut symbols());
    assert_whole(&stack, &["pthread_mutex_lock", "?", "?", "outer", "main"]);
    assert!(stack.frames.iter().all(|frame| frame.function_start.is_some()));
}

#[test]
fn glibcs_tail_calls_are_named_after_the_function_called() {
    let mut both = [symbols(), with_libc_debug_file()];
    for flags in ["-O2", "-O2 -fno-plt", "-O2 -no-pie -fcf-protection -Wl,-z,ibtplt", "-O2 -static"]
    {
        let program = Program::blocked(flags);
        for (how, expected) in [
            ("sem_wait", ["sem_wait", "middle"]),
            ("localtime", ["localtime", "middle"]),
            ("wrapper", ["sem_wait", "middle"]),
            ("pthread_join", ["pthread_join", "middle"]),
            ("pthread_once", ["pthread_once", "reenter_once"]),
            ("pthread_mutex_lock", ["pthread_mutex_lock", "middle"]),
        ] {
            let blocked = program.run(how);
            both.iter_mut().for_each(|symbols| assert_whole(&blocked.stack(symbols), &expected));
        }
    }
}

#[test]
fn glibcs_debug_file_gives_names_but_no_lines() {
    let stack = Program::blocked("-O2").run("mutex").stack(&mut with_libc_debug_file());
    assert!(names(&stack).contains(&"__libc_start_call_main"), "libc6-dbg must be installed");
    assert_calls(&stack, &["__lll_lock_wait", "pthread_mutex_lock", "inner"]);
    assert!(stack.frames[0].glibc && stack.frames.iter().all(|frame| frame.line.is_none()));
}

#[test]
fn the_public_alias_is_preferred() {
    let blocked = Program::blocked("-O2").run("mutex");
    for mut symbols in [symbols(), with_libc_debug_file()] {
        for name in ["open", "free", "fork", "pthread_cond_wait", "pthread_rwlock_wrlock"] {
            let address = symbols.lookup(&blocked.space, name).unwrap().address;
            assert_eq!(symbols.locate(&blocked.space, address)[0].function.as_deref(), Some(name));
        }
    }
}

#[test]
fn cpp_is_demangled() {
    let (mut symbols, blocked) = (symbols(), Program::build("g++ -O2 -g", "server.cpp").run(""));
    let stack = blocked.stack(&mut symbols);
    assert_whole(&stack, &["batch::Node::lock_node", "main"]);
    assert!(stack.frames.iter().any(|it| it.function.as_deref() == Some("std::mutex::lock")));
    let global = symbols.global(&blocked.space, blocked.word).unwrap();
    assert_eq!(global.symbol.as_deref(), Some("batch::queue_lock"));
    assert!(symbols.lookup(&blocked.space, "batch::Node::lock_node").is_some());
}

#[test]
fn rust_is_demangled() {
    let pid = std::process::id();
    let memory = monitor::process::memory::Memory { pid, tid: pid };
    let space = monitor::process::address_space::AddressSpace::read(memory).unwrap();
    let frames = symbols().locate(&space, rust_is_demangled as *const () as u64);
    let name = frames.last().unwrap().function.as_deref();
    assert_eq!(name, Some("symbols::names::rust_is_demangled"));
}

#[test]
fn globals_are_found_in_data_and_anonymous_bss() {
    let mut symbols = symbols();
    let blocked = Program::blocked("-O2").run("pthread_mutex_lock");
    assert_eq!(blocked.space.mapping(blocked.word).unwrap().inode, 0);
    let global = symbols.global(&blocked.space, blocked.word).unwrap();
    assert_eq!((global.symbol.as_deref(), global.symbol_offset), (Some("big_table"), 1 << 20));
    assert_eq!((global.module.as_str(), global.glibc), ("program", false));
    assert_eq!(symbols.global(&blocked.space, blocked.capture().registers.sp), None);
    let stdout = symbols.lookup(&blocked.space, "_IO_2_1_stdout_").unwrap();
    assert!(symbols.global(&blocked.space, stdout.address).unwrap().glibc);

    let stripped = Program::blocked("-O2 -s").run("mutex");
    assert_eq!(symbols.global(&stripped.space, stripped.word).unwrap().symbol, None);
}

#[test]
fn a_variable_is_looked_up_at_its_run_time_address() {
    let (mut symbols, blocked) = (symbols(), Program::blocked("-O2").run("mutex"));
    let lock = symbols.lookup(&blocked.space, "global_lock").unwrap();
    assert_eq!((lock.address, lock.size), (blocked.word, 40));
    assert_eq!(symbols.lookup(&blocked.space, "no_such_symbol"), None);
}

#[test]
fn the_c_library_is_recognised() {
    let mut symbols = symbols();
    let mut libc = |compiler| {
        let blocked = Program::build(compiler, "blocked.c").run("mutex");
        symbols.libc(&blocked.space)
    };
    let version = Program::blocked("").shell("getconf GNU_LIBC_VERSION");
    let minor = version.trim().split('.').nth(1).unwrap().parse().ok();
    assert_eq!(libc("gcc"), Libc::Glibc { minor });
    assert_eq!(libc("gcc -static"), Libc::Glibc { minor: None });
    assert_eq!(libc("gcc -static-pie"), Libc::Glibc { minor: None });
    assert_eq!(libc("musl-gcc"), Libc::Other);
    assert_eq!(libc("musl-gcc -static"), Libc::Other);
}

#[test]
fn go_is_no_glibc_program() {
    // It opens its configuration before anything else, and a FIFO keeps it there.
    let folder = Program(tempfile::tempdir().unwrap());
    folder.shell("mkfifo config");
    let mut child =
        spawn(Command::new("prometheus").arg("--config.file=config").current_dir(&folder.0));
    let writer = std::fs::File::create(folder.path("config")).unwrap();
    let memory = monitor::process::memory::Memory { pid: child.id(), tid: child.id() };
    let space = monitor::process::address_space::AddressSpace::read(memory).unwrap();
    let libc = symbols().libc(&space);
    child.kill().unwrap();
    child.wait().unwrap();
    drop(writer);
    assert_eq!(libc, Libc::Other);
}
