//! Damaged sections, names and messages.

use super::{BUILDS, closed_link};
use crate::fuzz::programs::compile;
use crate::fuzz::{self, Random, mutate};
use crate::symbols::helper::module::Module;
use crate::symbols::helper::module::demangle::demangle;
use crate::symbols::protocol::*;
use crate::wire::Wire;
use monitor_core::scene;
use object::{Object, ObjectSection};
use std::io::Write;
use std::os::unix::net::UnixStream;

#[test]
fn a_section_that_claims_gigabytes_is_refused_before_they_are_allocated() {
    let mut bytes = std::fs::read(compile(BUILDS[2])).unwrap();
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
    let header = elf.section_by_name(".debug_info").unwrap().file_range().unwrap().0 as usize;
    bytes[header + 8..header + 16].copy_from_slice(&(4u64 << 30).to_le_bytes());
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    let link = closed_link();
    let elf = Module::open(ModuleId(1), &file, &link).unwrap().elf;
    assert!(elf.section(".debug_info").is_err_and(|it| it.to_string().contains("impossible")));
    assert!(elf.section(".debug_abbrev").is_ok_and(|contents| !contents.is_empty()));
}

#[test]
fn fuzz_mangled_names() {
    let names = [
        "_ZNSt6thread11_State_implINS_8_InvokerISt5tupleIJZ4mainEUlvE_EEEEE6_M_runEv",
        "_ZN3std3sys4sync5mutex5futex5Mutex14lock_contended17h0123456789abcdefE",
        "_RNvNtCs1234_7mycrate3foo3bar.llvm.123",
        "_ZN7pbsnodelsIiEERS_T_.isra.0.cold@@GLIBC_2.34",
    ];
    fuzz::text(2000, &names, |name| !demangle(name).starts_with('_'));
}

#[test]
fn fuzz_messages_from_the_helper() {
    let link = DebugLink { build_id: Some(vec![7; 20]), name: Some(b"a.debug".into()) };
    let frames = scene::stack(&["@read", "main"]).frames;
    let messages = [
        Message::Trouble(ModuleId(1), "trouble".into()),
        Message::Need(Need::DebugFiles(ModuleId(1), link)),
        Message::Done { answer: Answer::Frames(frames), retire: false },
    ];
    let make = |random: &mut Random| {
        let body = postcard::to_stdvec(random.pick(&messages)).unwrap();
        let mut packet = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        mutate::binary(random, &mut packet);
        packet
    };
    fuzz::run(2000, make, |packet| {
        let (mut helper, ours) = UnixStream::pair().unwrap();
        helper.write_all(packet).unwrap();
        drop(helper);
        Wire(ours).receive::<Message>(None, None).is_ok()
    });
}
