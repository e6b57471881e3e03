//! Picks the instructions of a function on which to put uprobes.

use super::function::{Function, is_jump, jump_target, stack_growth, written};
use crate::symbols::helper::arch::ProbePoints;
use iced_x86::{Code, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register};

const MAX_COLD_PARTS: usize = 8;

/// `decode` gives the function around an address.
pub fn probe_points(function: &Function, decode: impl Fn(u64) -> Option<Function>) -> ProbePoints {
    // A jump that leaves with the frame still on the stack is no tail call: it goes to a case of a
    // switch, or to a part that the compiler moved away as unlikely.
    // Nor is one to a part that jumps back into the middle, as old glibc's `_L_lock` stubs do.
    let comes_back = |part: &Function| {
        let mut targets = part.instructions.iter().filter_map(jump_target);
        targets.any(|target| function.contains(target) && target != function.start())
    };
    let mut cold_parts: Vec<Function> = Vec::new();
    let mut escapes = false;
    for (jump, depth) in function.instructions.iter().zip(function.stack_depths()) {
        let in_frame = depth.is_some_and(|depth| depth > 0);
        match jump_target(jump) {
            Some(target) if function.contains(target) => {
                escapes |= function.index_of(target).is_none();
            }
            Some(target) if cold_parts.iter().any(|part| part.contains(target)) => {}
            Some(target) if cold_parts.len() < MAX_COLD_PARTS => match decode(target) {
                Some(part) if in_frame || comes_back(&part) => cold_parts.push(part),
                _ => escapes = true,
            },
            Some(_) => escapes = true,
            None => escapes |= is_jump(jump) && !in_frame,
        }
    }
    for part in &cold_parts {
        let is_ours = |target| part.contains(target) || function.contains(target);
        let mut jumps = part.instructions.iter().filter(|it| is_jump(it));
        escapes |= !jumps.all(|jump| jump_target(jump).is_some_and(is_ours));
    }

    let all = || cold_parts.iter().chain([function]).flat_map(|part| &part.instructions);
    // The kernel refuses to probe a locked instruction. `pthread_spin_lock` starts with one and
    // retries from there, so the next best site is also reached once for each try.
    let unprobeable = function.instructions.first().filter(|first| first.has_lock_prefix());
    let counts = |&target: &u64| {
        function.contains(target) && unprobeable.is_none_or(|first| first.ip() != target)
    };
    let first_target = all().filter_map(jump_target).filter(counts).min();
    let returns = all().filter(|it| it.flow_control() == FlowControl::Return);
    ProbePoints {
        emulated_entry: emulated_entry(function, first_target.unwrap_or(u64::MAX)),
        returns: returns.map(Instruction::ip).collect(),
        escapes,
    }
}

fn emulated_entry(function: &Function, first_jump_target: u64) -> Option<(u64, u32)> {
    let mut factory = InstructionInfoFactory::new();
    let mut depth = 0;
    // A function that overwrites rsi without reading it has no second argument to lose. glibc's
    // `pthread_mutex_unlock` is `mov $1, %esi; jmp`.
    let mut rsi_is_argument = None;
    for instruction in function.instructions.iter().take_while(|it| it.ip() < first_jump_target) {
        if is_emulated(instruction) {
            return Some((instruction.ip(), u32::try_from(depth).ok()?));
        }
        let used = factory.info(instruction).used_registers().iter();
        let rsi_uses = used.filter(|it| it.register().full_register() == Register::RSI);
        let reads_rsi = rsi_uses.map(|it| it.access() != OpAccess::Write).max();
        rsi_is_argument = rsi_is_argument.or(reads_rsi);
        let loses_argument = written(instruction, &mut factory).any(|it| {
            it == Register::RDI || (it == Register::RSI && rsi_is_argument == Some(true))
        });
        if loses_argument || instruction.flow_control() != FlowControl::Next {
            return None;
        }
        depth += stack_growth(instruction, &mut factory)?;
    }
    None
}

/// What `branch_setup_xol_ops` and `push_setup_xol_ops` in Linux's `arch/x86/kernel/uprobes.c`
/// accept. The lengths rule out prefixes, some of which they refuse, and the long `nop`s that only
/// recent kernels emulate.
fn is_emulated(instruction: &Instruction) -> bool {
    let length = instruction.len();
    match instruction.code() {
        Code::Nopd => length == 1,
        Code::Push_r64 => length == if instruction.op0_register() < Register::R8 { 1 } else { 2 },
        Code::Jmp_rel8_64 => length == 2,
        Code::Jmp_rel32_64 | Code::Call_rel32_64 => length == 5,
        _ => {
            (instruction.is_jcc_short() && length == 2)
                || (instruction.is_jcc_near() && length == 6)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(code: &[u8], entry: Option<(u64, u32)>, returns: &[u64]) {
        let points = probe_points(&Function::decode(0, code).unwrap(), |_| None);
        assert_eq!(
            (points.emulated_entry, &if points.escapes { vec![] } else { points.returns }[..]),
            (entry, returns)
        );
    }

    #[test]
    fn the_entry_moves_past_what_would_be_stepped() {
        // endbr64; sub $24, %rsp; push %rbx; ret
        check(b"\xf3\x0f\x1e\xfa\x48\x83\xec\x18\x53\xc3", Some((8, 24)), &[9]);
    }

    #[test]
    fn the_entry_stays_out_of_loops() {
        // mov (%rdi), %eax; test %eax, %eax; jne 0; ret
        check(b"\x8b\x07\x85\xc0\x75\xfa\xc3", None, &[6]);
    }

    #[test]
    fn the_entry_is_never_a_locked_instruction() {
        // lock decl (%rdi); jne 0; ret
        check(b"\xf0\xff\x0f\x75\xfb\xc3", Some((3, 0)), &[5]);
    }

    #[test]
    fn the_entry_precedes_the_loss_of_an_argument() {
        // mov (%rdi), %rdi; push %rbx; ret
        check(b"\x48\x8b\x3f\x53\xc3", None, &[4]);
        // mov %rsi, %rdx; xor %esi, %esi; push %rbx; ret
        check(b"\x48\x89\xf2\x31\xf6\x53\xc3", None, &[6]);
    }

    #[test]
    fn an_unused_second_register_may_be_overwritten() {
        // mov $1, %esi; jmp far away
        check(b"\xbe\x01\0\0\0\xe9\0\x10\0\0", Some((5, 0)), &[]);
    }

    #[test]
    fn the_entry_precedes_a_realignment_of_the_stack() {
        // and $-32, %rsp; push %rbx; ret
        check(b"\x48\x83\xe4\xe0\x53\xc3", None, &[5]);
    }

    #[test]
    fn a_stub_that_jumps_back_is_no_way_out() {
        // jne 0x10; ret, and at 0x10: jmp 2
        let function = Function::decode(0, b"\x75\x0e\xc3").unwrap();
        let points = probe_points(&function, |_| Function::decode(0x10, b"\xeb\xf0"));
        assert_eq!((points.escapes, points.returns), (false, vec![2]));
    }

    #[test]
    fn a_tail_call_leaves_no_exits() {
        // je 4; jmp *%rax; ret
        check(b"\x74\x02\xff\xe0\xc3", Some((0, 0)), &[]);
    }
}
