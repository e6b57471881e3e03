use super::Place::{FromEntry, FromTop, Register};
use super::{CallSite, Code, Place, Value, call_sites};
use crate::fuzz::{self, Random, mutate};
use crate::symbols::helper::arch::decoder;
use iced_x86::Instruction;
use std::ops::Range;
use std::process::Command;

const START: u64 = 0x1000;
const RBX: Place = Register(3);
/// The fourth argument, which comes in `rcx`.
const PEER: u64 = 3;
const SWITCH: &str = "mov ebx, ecx; push rax; lea rdx, [rip+9f]; movsxd rax, dword ptr [rdx+rax*4]
    add rax, rdx; jmp rax; 1: CASE; 2: call rax; ret; .byte 0xcc; 9: .long 1b-9b, 2b-9b";

/// One function, which ends at its first `int3`.
struct Bytes(Vec<u8>);

impl Code for Bytes {
    fn instruction(&self, address: u64) -> Option<Instruction> {
        let code = self.0.get(address.checked_sub(START)? as usize..)?;
        Some(decoder(address, code).decode()).filter(|it| !it.is_invalid())
    }

    fn int(&self, address: u64) -> Option<i32> {
        let bytes = self.0.get(address.checked_sub(START)? as usize..)?;
        bytes.first_chunk().copied().map(i32::from_le_bytes)
    }

    fn function_at(&self, _: u64) -> Option<Range<u64>> {
        Some(START..START + self.0.iter().take_while(|byte| **byte != 0xcc).count() as u64)
    }

    fn slot_target(&self, _: &Instruction) -> Option<u64> {
        None
    }

    fn may_return(&self, _: &Instruction) -> bool {
        true
    }
}

fn assemble(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.s"), format!(".intel_syntax noprefix\n{source}\n"))
        .unwrap();
    let script = "as a.s -o a.o && objcopy -O binary -j .text a.o a.bin";
    assert!(
        Command::new("sh").args(["-c", script]).current_dir(&folder).status().unwrap().success()
    );
    std::fs::read(folder.path().join("a.bin")).unwrap()
}

fn last_call(source: &str) -> CallSite {
    let sites = call_sites(&Bytes(assemble(source)), START).unwrap();
    sites.into_iter().max_by_key(|(address, _)| *address).unwrap().1
}

fn places(site: &CallSite, id: u64) -> Vec<Place> {
    site.kept.iter().filter(|(_, symbol)| symbol.id == id).map(|(place, _)| *place).collect()
}

/// Where the peer is during the last call.
#[track_caller]
fn check(source: &str, expected: &[Place]) {
    assert_eq!(places(&last_call(&format!("{source}; ret")), PEER), expected);
}

#[test]
fn an_argument_is_followed_into_registers_and_slots() {
    check(
        "push rbx; mov ebx, ecx; sub rsp, 16; mov [rsp+4], ecx; call rax",
        &[RBX, FromEntry(-20)],
    );
    check("push rbp; mov rbp, rsp; mov [rbp-4], ecx; sub rsp, rdi; call rax", &[FromEntry(-12)]);
    check(
        "push rbp; mov rbp, rsp; and rsp, -64; sub rsp, 64; mov [rsp+8], ecx; call rax",
        &[FromTop(8)],
    );
    check("mov r10d, ecx; call rax; mov ebx, r10d; call rax", &[]);
}

#[test]
fn a_copy_that_may_have_changed_is_not_trusted() {
    check("mov ebx, ecx; test edi, edi; jz 1f; inc ebx; 1: call rax", &[]);
    check("mov ebx, ecx; 1: call rax; mov bl, 1; test eax, eax; jnz 1b", &[]);
    check("mov ebx, ecx; cmovz ebx, edi; call rax", &[]);
    check("sub rsp, 24; mov [rsp+4], ecx; movups [rsp], xmm0; call rax", &[]);
    check("sub rsp, 24; lea rdi, [rsp+4]; mov [rsp+4], ecx; call rax", &[]);
    check("push rcx; call rax", &[]);
}

#[test]
fn each_case_of_a_switch_counts() {
    check(&SWITCH.replace("CASE", "inc edi"), &[RBX]);
    check(&SWITCH.replace("CASE", "inc ebx"), &[]);
}

#[test]
fn a_loops_counter_is_equal_to_its_copy_and_is_no_constant() {
    let site = last_call("xor ebx, ebx; 1: mov ecx, ebx; mov r8d, 7; call rax; inc ebx; jmp 1b");
    let Some(Value::Symbol(peer)) = site.arguments[3] else { panic!("{:?}", site.arguments) };
    assert_eq!((places(&site, peer.id), site.arguments[4]), (vec![RBX], Some(Value::Constant(7))));
}

#[test]
fn fuzz_functions() {
    let original =
        assemble(&SWITCH.replace("CASE", "push rcx; mov [rsp+8], ebx; and rsp, -32; leave"));
    let make = |random: &mut Random| {
        let mut code = original.clone();
        mutate::binary(random, &mut code);
        code
    };
    fuzz::run(2000, make, |code| call_sites(&Bytes(code.clone()), START).is_some());
}
