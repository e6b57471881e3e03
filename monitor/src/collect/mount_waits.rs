//! Calls that wait for a network or FUSE filesystem. The mount itself is never touched.

use super::look::Look;
use super::{activity, parties};
use crate::process::open_files::OpenFiles;
use crate::process::{descriptors, table};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::{
    Activity, Descriptor, DescriptorOperation, FilePath, Mount,
};
use monitor_core::observation::ids::ThreadId;
use monitor_core::observation::resource::{Object, Resource, Wakers};

/// `channel` is the kernel function that the thread sleeps in.
pub fn resolve(
    look: &mut Look,
    id: ThreadId,
    since: Time,
    channel: Option<&str>,
) -> Option<Vec<Resource>> {
    activity::describe(look, id, false);
    let thread = look.seen.threads.get(&id)?;
    let (file, reads) = match thread.doing.as_ref()? {
        Activity::Uninterruptible { call, .. } => file_of(call),
        // A FIFO on such a mount waits for its other end, and not for the server.
        doing => channel
            .filter(|it| !it.contains("pipe") && !it.contains("partner") && !it.contains("fifo"))
            .and(file_of(doing)),
    }?;
    let mount = file.mount.clone().filter(Mount::has_server)?;

    let mut wakers = match mount.is_fuse() {
        true => parties::holders(look, since, format!("fuse {}", mount.device), |all| {
            fuse_servers(all, &mount)
        }),
        false => Wakers::Unknown,
    };
    if let Wakers::Processes { is_complete, .. } = &mut wakers {
        *is_complete &= servers(&look.tools.open_files).any(|(_, connection)| connection.is_some());
    }
    Some(vec![Resource { object: Object::Mount { mount, reads }, wakers }])
}

/// Also whether the call reads it.
fn file_of(doing: &Activity) -> Option<(&FilePath, bool)> {
    match doing {
        Activity::AtPath { file, .. } => Some((file, false)),
        Activity::OnDescriptor { operation, descriptor: Descriptor::File(file) }
            if *operation != DescriptorOperation::Lock =>
        {
            Some((file, *operation == DescriptorOperation::Read))
        }
        _ => None,
    }
}

/// Recent kernels say which mount an open `/dev/fuse` serves. On others it is inferred: from there being
/// one server, or from the command line.
fn fuse_servers(all: &OpenFiles, mount: &Mount) -> Vec<u32> {
    let servers = servers(all).collect_vec();
    let numbers = mount.device.split(':').filter_map(|it| it.parse::<u64>().ok()).collect_tuple();
    let device = numbers.map(|(major, minor)| major << 20 | minor);
    let is_stated = servers.iter().any(|(_, connection)| connection.is_some());
    let is_only = servers.iter().map(|(pid, _)| pid).all_equal();
    let serves = |(pid, connection): &&(u32, Option<u64>)| match is_stated {
        true => *connection == device,
        false => is_only || table::command(*pid).split(' ').any(|word| word == mount.path),
    };
    servers.iter().filter(serves).map(|(pid, _)| *pid).collect()
}

fn servers(all: &OpenFiles) -> impl Iterator<Item = (u32, Option<u64>)> {
    all.holders("/dev/fuse")
        .map(|it| (it.pid, descriptors::number(it.tid, it.fd, "fuse_connection")))
}
