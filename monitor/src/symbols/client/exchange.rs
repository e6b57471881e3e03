//! One question to the helper: supplying what it needs, and recovering when it fails.

use super::helper_process::HelperProcess;
use super::modules::{self, CodeMap};
use super::{Symbols, debug_files, printable};
use crate::process::address_space::AddressSpace;
use crate::process::deadline::Deadline;
use crate::process::memory::Memory;
use crate::symbols::protocol::{
    Answer, MAX_PAGES, MAX_STACK_CHUNKS, Message, ModuleId, Need, PAGE, Question, Request,
    STACK_CHUNK, Supply,
};
use crate::wire::MAX_FILES;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The helper's own time for one request. Opening and fetching files for it is not counted.
const DEADLINE: Duration = Duration::from_secs(10);
const ATTEMPTS: usize = 3;
/// The module itself, its debug file and that file's supplement, local or fetched, and one spare.
const FILE_NEEDS_PER_MODULE: usize = 6;

impl Symbols {
    pub(super) fn ask(&mut self, space: &AddressSpace, question: Question) -> Option<Answer> {
        let mut request = Request { regions: Vec::new(), question };
        for _ in 0..ATTEMPTS {
            let helper = self.take_helper()?;
            let mut code_map = self.modules.code_map(space);
            request.regions = std::mem::take(&mut code_map.regions);
            let mut exchange = Exchange::new(space.memory, &code_map, &request.question);
            match exchange.run(self, &helper, &request) {
                Ok((mut answer, retire)) => {
                    self.helper = (!retire).then_some(helper);
                    printable::clean_answer(&mut answer);
                    return Some(answer);
                }
                Err(error) => {
                    let timed_out = error.kind() == io::ErrorKind::TimedOut;
                    let failure = if timed_out { "took too long" } else { "failed" };
                    let Some(mapping) =
                        exchange.culprit(timed_out).map(|id| code_map.mappings[&id])
                    else {
                        self.notes.add(format!("the symbol helper {failure} and was restarted"));
                        if timed_out { return None } else { continue }
                    };
                    self.modules.ban(mapping);
                    self.notes.add(format!(
                        "the symbol helper {failure} on {} and was restarted; that file's code is \
                         left unnamed",
                        modules::name(mapping)
                    ));
                }
            }
        }
        None
    }

    fn take_helper(&mut self) -> Option<HelperProcess> {
        self.helper.take().or_else(|| {
            let started = HelperProcess::start(&self.options);
            started.map_err(|error| self.notes.add(format!("{error:#}"))).ok()
        })
    }
}

struct Exchange<'a> {
    memory: Memory,
    code_map: &'a CodeMap<'a>,
    parsing: Option<ModuleId>,
    time_spent: HashMap<ModuleId, Duration>,
    stack_chunks_left: usize,
    pages_left: usize,
    file_needs_left: usize,
}

impl<'a> Exchange<'a> {
    fn new(memory: Memory, code_map: &'a CodeMap, question: &Question) -> Self {
        Self {
            memory,
            code_map,
            parsing: None,
            time_spent: HashMap::new(),
            stack_chunks_left: match question {
                Question::Unwind { threads, live: true } => threads.len() * MAX_STACK_CHUNKS,
                Question::MpiCall { .. } => MAX_STACK_CHUNKS,
                _ => 0,
            },
            pages_left: if matches!(question, Question::MpiCall { .. }) { MAX_PAGES } else { 0 },
            file_needs_left: code_map.mappings.len() * FILE_NEEDS_PER_MODULE,
        }
    }

    fn run(
        &mut self,
        symbols: &mut Symbols,
        helper: &HelperProcess,
        request: &Request,
    ) -> io::Result<(Answer, bool)> {
        let deadline = Deadline::new(DEADLINE);

        helper.wire.send(request, &[], Some(&deadline))?;
        while deadline.next_turn().is_some() {
            let waiting_since = Instant::now();
            let message = helper.wire.receive(None, Some(&deadline));
            if let Some(module) = self.parsing {
                *self.time_spent.entry(module).or_default() += waiting_since.elapsed();
            }
            match message? {
                Message::Done { answer, retire } => return Ok((answer, retire)),
                Message::Parsing(module) => {
                    self.parsing = self.code_map.mappings.contains_key(&module).then_some(module);
                }
                Message::Trouble(module, trouble) => {
                    if let Some(mapping) = self.code_map.mappings.get(&module) {
                        symbols.notes.add(format!("{}: {trouble}", modules::name(mapping)));
                    }
                }
                Message::Need(need) => {
                    let (bytes, files) = self.supply(symbols, need).ok_or_else(|| {
                        io::Error::new(io::ErrorKind::InvalidData, "the helper asked for too much")
                    })?;
                    deadline.excuse();
                    let files: Vec<_> = files.iter().map(|file| file.as_fd()).collect();
                    helper.wire.send(&Supply::from(bytes), &files, Some(&deadline))?;
                }
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// `None` if the request is one that a correct helper would not make.
    fn supply(&mut self, symbols: &mut Symbols, need: Need) -> Option<(Vec<u8>, Vec<Arc<File>>)> {
        let module = match need {
            Need::Stack(address) => {
                self.stack_chunks_left = self.stack_chunks_left.checked_sub(1)?;
                return Some((self.memory.read(address, STACK_CHUNK), Vec::new()));
            }
            Need::Page(address) => {
                self.pages_left = self.pages_left.checked_sub(1)?;
                return Some((self.memory.read(address, PAGE), Vec::new()));
            }
            Need::Modules(ids) => return self.supply_modules(symbols, &ids),
            Need::DebugFiles(module, _) | Need::Download(module, _) => module,
        };
        self.file_needs_left = self.file_needs_left.checked_sub(1)?;
        let mapping = self.code_map.mappings.get(&module)?;
        let Symbols { options, modules, debuginfod, notes, .. } = symbols;
        let files = match (need, modules.open(self.memory, mapping, notes)) {
            (Need::DebugFiles(_, link), Some(file)) => {
                debug_files::open_candidates(self.memory, mapping, file, link, &options.debug_dirs)
            }
            (Need::Download(_, build_id), _) if options.debuginfod => {
                debuginfod.fetch("debuginfo", &build_id, notes).map(Arc::new).into_iter().collect()
            }
            _ => Vec::new(),
        };
        Some((Vec::new(), files))
    }

    fn supply_modules(
        &mut self,
        symbols: &mut Symbols,
        ids: &[ModuleId],
    ) -> Option<(Vec<u8>, Vec<Arc<File>>)> {
        self.file_needs_left = self
            .file_needs_left
            .checked_sub(ids.len())
            .filter(|_| (1..=MAX_FILES).contains(&ids.len()))?;
        let mappings = ids.iter().map(|id| self.code_map.mappings.get(id).copied());
        let files = symbols.modules.open_all(
            self.memory,
            &mappings.collect::<Option<Vec<_>>>()?,
            &mut symbols.notes,
        );
        Some((
            files.iter().map(|file| file.is_some().into()).collect(),
            files.into_iter().flatten().collect(),
        ))
    }

    fn culprit(&self, timed_out: bool) -> Option<ModuleId> {
        let slowest = self.time_spent.iter().max_by_key(|(_, time)| **time);
        if timed_out { slowest.map(|(module, _)| *module) } else { self.parsing }
    }
}
