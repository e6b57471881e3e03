//! The unprivileged side: all parsing of users' files happens here.

mod arch;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod link;
mod module;
#[cfg(target_arch = "x86_64")]
mod mpi;
mod queries;
mod sandbox;
mod seccomp;
mod target;
mod unwind;
mod unwind_rule;

pub use self::arch::DECODES_FUNCTIONS;
use self::link::Link;
use self::target::Target;
use super::protocol::{Answer, Greeting, MAX_MODULES, Message, Question, Request};

use anyhow::Context;
use lru::LruCache;

use std::rc::Rc;

/// The helper process's main. Call it before any thread is started or any file is opened.
pub fn serve() -> anyhow::Result<()> {
    let (wire, confined) = sandbox::enter()?;
    let greeting: Greeting = confined.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    wire.send(&greeting, &[], None).context("the symbol helper is for the monitor's own use")?;
    let sandbox = confined?;

    let link = Rc::new(Link::new(wire));
    let mut modules = LruCache::new(MAX_MODULES);
    while let Some(Request { regions, question }) = link.next_request() {
        let answer = answer(&mut Target::new(&link, &mut modules, &regions), question);
        link.tell(&Message::Done { answer, retire: link.has_parsed() && sandbox.is_bloated() });
    }
    Ok(())
}

fn answer(target: &mut Target, question: Question) -> Answer {
    match question {
        Question::Unwind { threads, live } => Answer::Stacks(unwind::all(target, &threads, live)),
        Question::Locate(address) => Answer::Frames(target.frames(address)),
        Question::Global(address) => Answer::Global(queries::global(target, address)),
        Question::Lookup(name) => Answer::Symbol(queries::lookup(target, &name)),
        Question::Libc => Answer::Libc(queries::libc(target)),
        Question::ProbeSites(names) => Answer::ProbeSites(queries::probe_sites(target, &names)),
        Question::ReturnSite(address) => Answer::Address(queries::return_site(target, address)),
        Question::Keep(modules) => {
            target.keep_only(&modules.into_iter().collect());
            Answer::Kept
        }
        Question::ArgumentReads(name) => Answer::Reads(queries::argument_reads(target, &name)),
        Question::MpiImports => Answer::Names(queries::mpi_imports(target)),
        #[cfg(target_arch = "x86_64")]
        Question::MpiCall { thread, call, caller_sp } => {
            Answer::Awaited(mpi::awaited(target, &thread, &call, caller_sp))
        }
        #[cfg(not(target_arch = "x86_64"))]
        Question::MpiCall { .. } => Answer::Awaited(None),
        Question::LockArray(function) => Answer::Address(queries::lock_array(target, &function)),
    }
}
