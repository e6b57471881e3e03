//! Quick trials of what the kernel offers. Vendors backport, so its version says nothing.

use crate::features::Feature;
use anyhow::{Context, Result, ensure};
use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported, is_map_supported, is_program_supported};
use rustix::thread::CapabilitySet;

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
const UPROBE_SOURCE: &str = "/sys/bus/event_source/devices/uprobe/type";

pub fn privilege() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    ensure!(
        held.contains(CapabilitySet::SYS_ADMIN)
            || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
        "permission denied"
    );
    Ok(())
}

/// Capabilities are not enough in a user namespace, or under a seccomp filter.
pub fn bpf() -> Result<()> {
    privilege()?;
    ensure!(is_program_supported(ProgramType::RawTracePoint)?, "it has no tracing programs");
    Ok(())
}

/// Whether loading is likely to work, as far as that shows at no cost.
pub fn is_at_hand() -> bool {
    privilege().and(Feature::Btf.allowed()).is_ok() && std::path::Path::new(KERNEL_BTF).exists()
}

pub fn btf() -> Result<Vec<u8>> {
    Feature::Btf.allowed()?;
    std::fs::read(KERNEL_BTF).context(KERNEL_BTF)
}

pub fn ring_buffer() -> Result<()> {
    Feature::RingBuffer.allowed()?;
    ensure!(is_map_supported(MapType::RingBuf)?, "the kernel has no such map");
    Ok(())
}

pub fn register_helper() -> Result<()> {
    Feature::RegisterHelper.allowed()?;
    helper(ProgramType::RawTracePoint, BpfHelper::BPF_FUNC_task_pt_regs)
}

pub fn attach_cookies() -> Result<()> {
    Feature::AttachCookies.allowed()?;
    let features = aya::features();
    ensure!(features.bpf_cookie() && features.bpf_perf_link(), "the kernel has none");
    Ok(())
}

/// Whether one can really be attached shows only when that is tried.
pub fn uprobes() -> Result<()> {
    Feature::Uprobes.allowed()?;
    uprobe_source().map(drop).context(UPROBE_SOURCE)
}

/// The number by which perf events know uprobes.
pub fn uprobe_source() -> std::io::Result<u32> {
    std::fs::read_to_string(UPROBE_SOURCE)?.trim().parse().map_err(std::io::Error::other)
}

fn helper(program: ProgramType, helper: BpfHelper) -> Result<()> {
    ensure!(is_helper_supported(program, helper)?, "the kernel has no such helper");
    Ok(())
}
