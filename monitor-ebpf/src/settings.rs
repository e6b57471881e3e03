//! What user space tells the programs, and the counters of what they lost.

/// The inode of the initial PID namespace, fixed by the kernel.
pub const INITIAL_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

/// The size of the `WATCHED` map.
pub const MAX_WATCHED: u32 = 4096;
/// The ring buffer has room for this many threads of one dying process.
pub const MAX_CRASH_THREADS: u32 = 256;

/// Values of the `WATCHED` map: every probe applies to the process, or only the task iterator.
pub const PROBED: u32 = 0;
pub const LOOKED_AT: u32 = 1;

shared! {
    /// Fixed at load, so that the verifier prunes what is switched off.
    pub struct Settings {
        /// The mean time between two sampled stacks of one kind.
        pub sample_gap: u64,
        /// User space is woken whenever the scheduler hooks have taken this long on a CPU; 0 for never.
        pub report_after: u64,
        pub pid_namespace: u32,
        pub follow_forks: u32,
        pub trace_holds: u32,
        /// The kernel has `bpf_task_pt_regs`.
        pub has_register_helper: u32,
        pub has_cookies: u32,
        pub offsets: Offsets,
    }

    /// Byte offsets in kernel structures, from the running kernel's BTF.
    pub struct Offsets {
        pub task_state: u32,
        pub task_exit_state: u32,
        pub task_on_cpu: u32,
        pub task_cpu: u32,
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_comm: u32,
        pub task_start: u32,
        pub task_sleeps: u32,
        pub task_preemptions: u32,
        pub task_last_ran: u32,
        pub task_cpu_time: u32,
        pub task_stack: u32,
        pub task_thread_pointer: u32,
        pub task_thread_pid: u32,
        pub task_leader: u32,
        pub task_signal: u32,
        pub task_thread_node: u32,
        pub task_mm: u32,
        pub mm_start_stack: u32,
        pub signal_live: u32,
        pub signal_thread_head: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub upid_namespace: u32,
        pub upid_size: u32,
        pub namespace_inode: u32,
        pub inode_number: u32,
        pub inode_filesystem: u32,
        pub filesystem_device: u32,
        pub padding: u32,
    }
}

/// Indexes of the `LOSSES` map. A loss costs a statistic or a stack, never a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The ring buffer was full.
    Event,
    /// A map of waits or their figures was full.
    Wait,
    /// A thread held too many locks, or a map of holds was full.
    Hold,
}

impl Loss {
    pub const ALL: [Loss; 3] = [Loss::Event, Loss::Wait, Loss::Hold];
}
