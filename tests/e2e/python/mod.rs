//! Python programs, on Debian's interpreter or the one that `PYTHON_RELEASE` names.

mod builds;
mod hangs;
mod matrix;
mod stacks;
