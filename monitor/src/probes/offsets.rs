//! Where the running kernel keeps the fields that the programs read.

use super::btf::Types;
use anyhow::{Context, Result};
use monitor_ebpf::settings::Offsets;

pub fn read(types: &Types) -> Result<Offsets> {
    // Each field by its names, the newest first.
    let member = |structure: u32, paths: &[&str]| {
        let found = paths.iter().find_map(|path| types.member(structure, path));
        found.with_context(|| format!("this kernel has no field `{}`", paths[0]))
    };
    let offset =
        |structure: u32, paths: &[&str]| member(structure, paths).map(|(_, offset)| offset);
    let pointee = |structure: u32, path: &str| {
        let (pointer, _) = member(structure, &[path])?;
        types.pointee(pointer).with_context(|| format!("this kernel's `{path}` is no pointer"))
    };
    let task = types.structure("task_struct").context("this kernel has no `task_struct`")?;
    let (signal, pid) = (pointee(task, "signal")?, pointee(task, "thread_pid")?);
    let upid = types.structure("upid").context("this kernel has no `upid`")?;
    let inode = types.structure("inode").context("this kernel has no `inode`")?;
    Ok(Offsets {
        task_state: offset(task, &["__state", "state"])?,
        task_exit_state: offset(task, &["exit_state"])?,
        task_on_cpu: offset(task, &["on_cpu"])?,
        task_cpu: offset(task, &["thread_info.cpu", "cpu"])?,
        task_pid: offset(task, &["pid"])?,
        task_tgid: offset(task, &["tgid"])?,
        task_comm: offset(task, &["comm"])?,
        task_start: offset(task, &["start_time"])?,
        task_sleeps: offset(task, &["nvcsw"])?,
        task_preemptions: offset(task, &["nivcsw"])?,
        task_last_ran: offset(task, &["se.exec_start"])?,
        task_cpu_time: offset(task, &["se.sum_exec_runtime"])?,
        task_stack: offset(task, &["stack"])?,
        task_thread_pointer: offset(task, &["thread.fsbase", "thread.uw.tp_value"])?,
        task_thread_pid: offset(task, &["thread_pid"])?,
        task_leader: offset(task, &["group_leader"])?,
        task_signal: offset(task, &["signal"])?,
        task_thread_node: offset(task, &["thread_node"])?,
        task_mm: offset(task, &["mm"])?,
        mm_start_stack: offset(pointee(task, "mm")?, &["start_stack"])?,
        signal_live: offset(signal, &["live"])?,
        signal_thread_head: offset(signal, &["thread_head"])?,
        pid_level: offset(pid, &["level"])?,
        pid_numbers: offset(pid, &["numbers"])?,
        upid_namespace: offset(upid, &["ns"])?,
        upid_size: types.size(upid).context("this kernel's `upid` has no size")?,
        namespace_inode: offset(pointee(upid, "ns")?, &["ns.inum"])?,
        inode_number: offset(inode, &["i_ino"])?,
        inode_filesystem: offset(inode, &["i_sb"])?,
        filesystem_device: offset(pointee(inode, "i_sb")?, &["s_dev"])?,
        padding: 0,
    })
}
