//! Open MPI's requests. Each object points to its class, which gives its name, parent and size,
//! so the fields are found from the ends of structures whose middles vary with the build.

use super::family::{Operation, Request};
use super::memory::Memory;
use monitor_core::observation::ranks::Direction;

/// In `opal_class_t`.
const CLASS_PARENT: u64 = 8;
const CLASS_SIZE: u64 = 56;
const MAX_CLASSES: usize = 10;
const MAX_OBJECT: u64 = 1 << 16;
/// In `ompi_request_t`, after its parent, its type and its status.
const COMPLETE: u64 = 32;
const COMPLETED: u64 = 1;
/// In `mca_pml_base_request_t`: after its parent, and before its end.
const COMMUNICATOR: u64 = 16;
const PEER_FROM_END: u64 = 24;

/// None if no request is at this address.
pub fn request(memory: &mut Memory, address: u64) -> Option<Request> {
    let classes = classes(memory, address)?;
    let end = |name: &str| {
        let (_, size) = classes.iter().find(|(it, _)| it == name.as_bytes())?;
        address.checked_add(*size)
    };
    let request_end = end("ompi_request_t")?;
    if memory.word(end("opal_free_list_item_t")?.wrapping_add(COMPLETE))? == COMPLETED {
        return Some(Request::Complete);
    }
    let mut operation = || {
        let direction = (end("mca_pml_base_send_request_t").map(|_| Direction::Send))
            .or(end("mca_pml_base_recv_request_t").map(|_| Direction::Receive))?;
        let communicator = memory.word(request_end.wrapping_add(COMMUNICATOR))?;
        // The last field of the parent names it too, which shows that the layout is as expected.
        memory.word(request_end.wrapping_sub(8)).filter(|it| *it == communicator)?;
        let peer = end("mca_pml_base_request_t")?.wrapping_sub(PEER_FROM_END);
        Some(Operation {
            direction: Some(direction),
            peer: memory.int(peer),
            tag: memory.int(peer.wrapping_add(4)),
            communicator: Some(communicator),
            ..Operation::default()
        })
    };
    Some(Request::Pending(operation().unwrap_or_default()))
}

/// The name and size of an object's class, and of each ancestor.
fn classes(memory: &mut Memory, object: u64) -> Option<Vec<(Vec<u8>, u64)>> {
    let (mut class, mut classes) = (memory.word(object)?, Vec::new());
    while class != 0 && classes.len() < MAX_CLASSES {
        let size = memory.word(class.wrapping_add(CLASS_SIZE));
        let size = size.filter(|size| (8..MAX_OBJECT).contains(size))?;
        let name = memory.word(class)?;
        classes.push((memory.text(name, 48)?, size));
        class = memory.word(class.wrapping_add(CLASS_PARENT))?;
    }
    Some(classes)
}
