//! x86_64.

mod arguments;
mod calls;
pub mod cpu;
mod fields;
mod function;
mod probe_points;
mod registers;
pub mod value_flow;

pub use self::arguments::constant_first_arguments;
pub use self::calls::{calls_ending_at, decoder, fills_got_slot, stub_slot};
pub use self::fields::first_argument_reads;
pub use self::function::Function;
pub use self::probe_points::probe_points;
pub use self::registers::{
    CALLEE_SAVED, FRAME_POINTER, PROGRAM_COUNTER, RETURN_ADDRESS, STACK_POINTER, code_address,
    frame_pointer_rule, frameless_rule, is_signal_return, signal_rule,
};

pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
pub const DECODES_FUNCTIONS: bool = true;
pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
