//! What one of the reader's threads waits for. The chain stops at another user's process.

use super::{Reader, public};
use crate::observation::activity::Activity;
use crate::observation::resource::{Futex, Object, Party, Resource, Wakers};
use itertools::Itertools;

impl Reader<'_> {
    pub(super) fn resources(&self, all: &[Resource]) -> Vec<Resource> {
        let party = |it: &Party| match it.pid().filter(|pid| self.sees(*pid)) {
            Some(_) => {
                public!(Party from it: process, acting_thread, has_handler, is_fork; acting: it.acting.as_ref().map(|doing| self.activity(doing)))
            }
            None => Party { acting: Some(Activity::Withheld), ..Party::default() },
        };
        let wakers = |it: &Wakers| match it {
            Wakers::Outside => Wakers::Outside,
            Wakers::Processes { parties, is_complete } => Wakers::Processes {
                parties: parties.iter().map(party).unique().collect(),
                is_complete: *is_complete,
            },
            Wakers::Threads { threads, .. } if threads.iter().all(|it| self.sees(it.pid)) => {
                it.clone()
            }
            _ => Wakers::Unknown,
        };
        all.iter()
            .map(|it| Resource { object: self.object(&it.object), wakers: wakers(&it.wakers) })
            .collect()
    }

    pub(super) fn sees_all_wakers(&self, all: &[Resource]) -> bool {
        all.iter()
            .flat_map(Resource::parties)
            .all(|party| party.pid().is_some_and(|pid| self.sees(pid)))
    }

    pub(super) fn object(&self, object: &Object) -> Object {
        use Object::*;
        match object {
            Pipe { .. } | Socket(_) | EventFd { .. } | UserFault | Child | Mount { .. } => {
                object.clone()
            }
            Futex(it) => Futex(self::Futex {
                kind: it.kind,
                id: it.id,
                name: self.lock_name(&it.name),
                size: it.size,
                is_named: it.is_named,
            }),
            _ => Other,
        }
    }
}
