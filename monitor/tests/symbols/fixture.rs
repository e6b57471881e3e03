//! Builds programs, starts them, and captures their stacks.

use monitor_core::observation::stack::{Registers, Stack, StackCopy};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, mem, thread};

use monitor::process::address_space::AddressSpace;
use monitor::process::memory::Memory;
use monitor::symbols::{Options, Symbols};
use tempfile::TempDir;

/// The program's own frames when `blocked.c` is run with `mutex`.
pub const CHAIN: [&str; 4] = ["inner", "middle", "outer", "main"];

/// With no debug files but those beside the program.
pub fn options() -> Options {
    Options {
        debug_dirs: vec!["/nonexistent".into()],
        debuginfod: false,
        helper: Some(env!("CARGO_BIN_EXE_monitor").into()),
    }
}

pub fn symbols() -> Symbols {
    Symbols::start(options()).unwrap()
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/programs").join(name)
}

/// A folder with an executable called `program` in it.
pub struct Program(pub TempDir);

impl Program {
    pub fn blocked(flags: &str) -> Self {
        Self::build(&format!("gcc {flags}"), "blocked.c")
    }

    pub fn build(compiler: &str, name: &str) -> Self {
        let program = Self(TempDir::new().unwrap());
        program.shell(&format!("{compiler} -pthread -o program '{}'", source(name).display()));
        program
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn shell(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run(&self, how: &str) -> Blocked {
        Blocked::start(Command::new(self.path("program")).arg(how).current_dir(&self.0))
    }
}

/// A child process whose main thread is asleep in `futex`.
pub struct Blocked {
    pub child: Child,
    pub space: AddressSpace,
    /// The futex's address.
    pub word: u64,
    registers: Registers,
}

impl Blocked {
    pub fn start(command: &mut Command) -> Self {
        let mut child = spawn(command);
        let pid = child.id();
        let fields = eventually("the program blocks", || {
            assert_eq!(child.try_wait().unwrap(), None, "{command:?} ended");
            let line = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
            let hex = |field: &str| u64::from_str_radix(&field[2..], 16).unwrap();
            Some(line.strip_prefix("202 ")?.split_whitespace().map(hex).collect::<Vec<_>>())
        });
        let registers = Registers { sp: fields[6], pc: fields[7], ..Registers::default() };
        let space = AddressSpace::read(Memory { pid, tid: pid }).unwrap();
        Self { child, space, word: fields[0], registers }
    }

    /// As `/proc` gives it, without a frame pointer.
    pub fn capture(&self) -> StackCopy {
        let bytes = self.space.memory.read(self.registers.sp, 16 << 10);
        StackCopy { registers: self.registers, bytes }
    }

    /// As BPF would give it. This stops the child for good.
    pub fn capture_with_frame_pointer(&self) -> StackCopy {
        let pid = self.child.id() as libc::pid_t;
        // SAFETY: all zeros is a valid `user_regs_struct`, and it is what `PTRACE_GETREGS` writes.
        let registers = unsafe {
            let mut registers: libc::user_regs_struct = mem::zeroed();
            assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize), 0, "cannot ptrace");
            libc::ptrace(libc::PTRACE_INTERRUPT, pid, 0usize, 0usize);
            libc::waitpid(pid, &mut 0, 0);
            assert_eq!(libc::ptrace(libc::PTRACE_GETREGS, pid, 0usize, &raw mut registers), 0);
            registers
        };
        let mut capture = self.capture();
        capture.registers.general[6] = Some(registers.rbp);
        capture
    }

    pub fn stack(&self, symbols: &mut Symbols) -> Stack {
        Stack::clone(&symbols.unwind(&self.space, &[self.capture()], true)[0].stack)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Another test's child may hold a freshly written program open, between its fork and its exec.
pub fn spawn(command: &mut Command) -> Child {
    eventually("the program is not busy", || match command.spawn() {
        Err(error) if error.kind() == std::io::ErrorKind::ExecutableFileBusy => None,
        outcome => Some(outcome.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))),
    })
}

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let attempt = |_| {
        thread::sleep(Duration::from_millis(2));
        check()
    };
    (0..30_000).find_map(attempt).unwrap_or_else(|| panic!("it never happened that {what}"))
}

/// The machine frames' names, with `?` for none.
pub fn names(stack: &Stack) -> Vec<&str> {
    let machine = stack.frames.iter().filter(|frame| !frame.inlined);
    machine.map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
}

#[track_caller]
pub fn assert_calls(stack: &Stack, expected: &[&str]) {
    let names = names(stack);
    assert!(names.windows(expected.len()).any(|it| it == expected), "{expected:?} in {names:?}");
}

#[track_caller]
pub fn assert_whole(stack: &Stack, expected: &[&str]) {
    assert_calls(stack, expected);
    assert!(!stack.truncated, "truncated: {:?}", names(stack));
}
