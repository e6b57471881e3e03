//! Who could complete the futures that Python threads wait for.

use crate::collect::look::Look;
use crate::collect::sleeps::Sleep;
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::resource::Wakers;
use monitor_core::observation::thread::State;

/// With a larger pool, any thread of the process is taken to be able to.
const MAX_RUNNERS: usize = 256;

/// None unless a thread pool has the futures.
pub fn wakers(look: &mut Look, id: ThreadId) -> Option<Wakers> {
    let (target, inner_tid) = (look.targets.get(&id.pid)?, look.reading(id)?.inner_tid);
    let all = look.runners.entry(id.pid).or_insert_with(|| {
        let found = target.read_python(|reader, runtime| {
            let threads = runtime.threads(reader, |_| true)?;
            let tasks = reader.tasks(&threads);
            let all = threads.iter().filter_map(|it| Some((it.tid, reader.runners(it, &tasks)?)));
            let all = all.filter(|(_, runners)| runners.len() <= MAX_RUNNERS).collect();
            (!reader.is_exhausted()).then_some(all)
        });
        found.unwrap_or_default()
    });
    let runners =
        all.get(&inner_tid)?.clone().into_iter().map(|tid| look.thread_known_as(id.pid, tid));
    let threads: Vec<_> = runners.collect::<Option<_>>()?;
    let acts = |id: &ThreadId| {
        let is_blocked = look
            .seen
            .threads
            .get(id)
            .is_none_or(|it| it.lock_wait().is_some() || it.is_suspended());
        !is_blocked
            && look.reading(*id).is_some_and(|it| {
                it.state == State::Running || Sleep::of(it.syscall) == Sleep::Outside
            })
    };
    Some(Wakers::Threads { is_acting: threads.iter().any(acts), threads })
}
