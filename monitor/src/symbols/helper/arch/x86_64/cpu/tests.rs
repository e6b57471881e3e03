//! The interpreter against the processor that runs the tests.

use super::{Cpu, Memory};
use crate::fuzz::{self, Random, mutate};
use crate::symbols::helper::arch::decoder;
use std::arch::naked_asm;
use std::collections::HashMap;

const RETURN_ADDRESS: u64 = 1;

#[derive(Default)]
struct Bytes(HashMap<u64, u8>);

impl Memory for Bytes {
    fn load(&mut self, address: u64, size: usize) -> Option<u128> {
        let byte = |at: u64| u128::from(*self.0.get(&address.wrapping_add(at)).unwrap_or(&0));
        (size <= 16).then(|| (0..size as u64).rev().fold(0, |value, at| value << 8 | byte(at)))
    }

    fn store(&mut self, address: u64, size: usize, value: u128) -> Option<()> {
        let bytes = value.to_le_bytes();
        self.0.extend(
            (0..).map(|at| address.wrapping_add(at)).zip(bytes.get(..size)?.iter().copied()),
        );
        Some(())
    }
}

type Native = extern "C" fn(u64, u64) -> u64;

/// Each piece gets two numbers, in `rax` and `rcx`, and leaves its result in `rax`.
macro_rules! pieces {
    ($($code:expr),* $(,)?) => {[$({
        // SAFETY: each piece is a whole function that changes only caller-saved registers and the
        // red zone, and returns.
        #[unsafe(naked)]
        extern "C" fn piece(_: u64, _: u64) -> u64 {
            naked_asm!("mov rax, rdi; mov rcx, rsi", $code, "ret", ".fill 15, 1, 0xcc")
        }
        ($code, piece as Native)
    }),*]};
}

/// Mixes the flags into the result, through the conditions that compilers test.
macro_rules! flagged {
    ($code:literal) => {
        concat!(
            $code,
            "; setb dl; setl dh; seta sil; setg dil; sets r8b; movzx edx, dx; shl edx, 8",
            "; mov dl, sil; shl edx, 8; mov dl, dil; shl rdx, 8; mov dl, r8b; xor rax, rdx"
        )
    };
}

fn interpret(function: Native, arguments: [u64; 2]) -> u64 {
    let mut memory = Bytes::default();
    let context = [1 << 20, 0, RETURN_ADDRESS];
    let mut cpu = Cpu::calling(function as usize as u64, &arguments, context, &mut memory).unwrap();
    while cpu.ip != RETURN_ADDRESS {
        // SAFETY: `ip` stays within a piece, which is padded by the longest instruction's length.
        let code = unsafe { std::slice::from_raw_parts(cpu.ip as *const u8, 15) };
        let instruction = decoder(cpu.ip, code).decode();
        assert!(cpu.step(&instruction, &mut memory).is_some(), "{:?}", instruction.code());
    }
    cpu.result()
}

#[test]
fn it_computes_what_the_processor_does() {
    let pieces = pieces![
        flagged!("add rax, rcx"),
        flagged!("add ah, cl"),
        flagged!("sub eax, ecx"),
        flagged!("cmp ax, cx"),
        flagged!("cmp eax, -2"),
        flagged!("neg ecx; adc rax, rcx"),
        flagged!("cmp rax, rcx; sbb eax, ecx"),
        flagged!("cmp rax, rcx; inc eax"),
        flagged!("cmp rax, rcx; dec al"),
        flagged!("and eax, ecx"),
        flagged!("test al, 0x80"),
        flagged!("shl eax, 1"),
        flagged!("shr rax, 1"),
        flagged!("sar eax, 1"),
        flagged!("mov [rsp-8], rax; xadd [rsp-8], ecx; mov rax, [rsp-8]"),
        flagged!("mov [rsp-8], rcx; cmpxchg [rsp-8], edi"),
        "shl rax, cl; not rax; sar eax, cl; shr ax, 3",
        "imul eax, ecx, -872; imul rax, rcx",
        "mul rcx; xor rax, rdx",
        "imul ecx; lea rax, [rax+rdx*8-5]",
        "or rcx, 1; xor edx, edx; div ecx; add rax, rdx",
        "movzx ecx, cx; add ecx, 2; cdq; idiv ecx; cdqe; sub rax, rdx",
        "movsx eax, cl; movsxd rcx, edi; xchg rax, rcx; or rax, rcx",
        "cmp eax, ecx; cmovle eax, ecx",
        "cmp rax, rcx; jae 2f; btc eax, ecx; 2: bts rax, 40; btr rax, rcx; adc rax, 0",
        "or ecx, 0x100; bsf eax, ecx; bsr rdx, rcx; shl rax, 8; add rax, rdx",
        "push rbp; mov rbp, rsp; push rcx; push -3; pop rax; add rax, [rsp]; leave",
        "lea rdi, [rsp-32]; mov ecx, 4; rep stosd; mov rax, [rsp-28]",
        "movq xmm0, rax; movd xmm1, ecx; punpckldq xmm0, xmm1; pshufd xmm0, xmm0, 0x36; movq rax, xmm0",
        "movq xmm0, rax; movq xmm1, rcx; punpcklqdq xmm0, xmm1; paddd xmm0, xmm1; paddq xmm0, xmm0
         movups [rsp-16], xmm0; mov rax, [rsp-12]",
        "mov [rsp-8], rax; pcmpeqd xmm0, xmm0; movhps xmm0, [rsp-8]; movhlps xmm1, xmm0; movq rax, xmm1",
    ];
    let mut random = Random::new(1);
    for (code, native) in pieces {
        for _ in 0..300 {
            let [a, b] = [(); 2].map(|()| match random.below(2) {
                0 => mutate::number(&mut random),
                _ => random.word(),
            });
            assert_eq!(interpret(native, [a, b]), native(a, b), "{code} on {a:#x}, {b:#x}");
        }
    }
}

#[test]
fn it_stops_at_a_system_call() {
    let syscall = decoder(0, &[0x0f, 0x05]).decode();
    assert_eq!(Cpu::default().step(&syscall, &mut Bytes::default()), None);
}

#[test]
fn fuzz_instructions() {
    let make = |random: &mut Random| {
        let code = Vec::from_iter((0..32).flat_map(|_| random.word().to_le_bytes()));
        (code, [(); 6].map(|()| mutate::number(random)))
    };
    fuzz::run(2000, make, |(code, arguments)| {
        let mut memory = Bytes::default();
        let mut cpu = Cpu::calling(0, arguments, [0; 3], &mut memory).unwrap();
        decoder(0, code).into_iter().filter_map(|it| cpu.step(&it, &mut memory)).count() > 40
    });
}
