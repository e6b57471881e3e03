//! A code object's tables of lines and of exception handlers. Offsets are in bytes.

/// The line of the instruction at `offset`, if it has one.
pub fn line(minor: u8, table: &[u8], first_line: i32, offset: u64) -> Option<u32> {
    let (mut line, mut end) = (i64::from(first_line), 0);
    let pairs = table.as_chunks().0.iter().map(|[size, step]| (u64::from(*size), *step as i8));
    match minor {
        ..10 => {
            for (size, step) in pairs {
                end += size;
                if end > offset {
                    break;
                }
                line += i64::from(step);
            }
            line.try_into().ok()
        }
        10 => {
            for (size, step) in pairs {
                let step = Some(step).filter(|step| *step != i8::MIN);
                (line, end) = (line + i64::from(step.unwrap_or(0)), end + size);
                if end > offset {
                    return step.and(line.try_into().ok());
                }
            }
            None
        }
        _ => {
            // Only the first byte of an entry has its top bit set.
            for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                let step = match entry[0] >> 3 & 15 {
                    ..10 => Some(0),
                    form @ 10..13 => Some(i64::from(form) - 10),
                    13 | 14 => Some(signed(&entry[1..])?),
                    _ => None,
                };
                (line, end) = (line + step.unwrap_or(0), end + 2 * u64::from((entry[0] & 7) + 1));
                if end > offset {
                    return step.and(line.try_into().ok());
                }
            }
            None
        }
    }
}

/// Six bits a byte, the lowest first. The lowest bit of all is the sign.
fn signed(bytes: &[u8]) -> Option<i64> {
    let length = bytes.iter().take(6).position(|byte| byte & 64 == 0)? + 1;
    let number = bytes[..length].iter().rev().fold(0, |sum, it| sum << 6 | i64::from(it & 63));
    Some(if number & 1 == 0 { number >> 1 } else { -(number >> 1) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handler {
    pub target: u64,
    /// How many values the frame's stack keeps for it. They are in place throughout its range.
    pub depth: u64,
    /// True for the handler of a `with` statement, and false for that of a `try`.
    pub keeps_offset: bool,
}

/// From 3.11: what handles an exception in the instruction at `offset`.
pub fn handler(table: &[u8], offset: u64) -> Option<Handler> {
    // Six bits a byte, the highest first.
    let numbers = table.split_inclusive(|byte| byte & 64 == 0);
    let mut numbers =
        numbers.map(|it| it.iter().take(6).fold(0, |sum, it| sum << 6 | u64::from(it & 63)));
    loop {
        let [start, size, target, depth] = std::array::from_fn(|_| numbers.next());
        if (start?..start? + size?).contains(&(offset / 2)) {
            let (target, depth) = (target? * 2, depth?);
            return Some(Handler { target, depth: depth >> 1, keeps_offset: depth & 1 != 0 });
        }
    }
}

/// Up to 3.10: the offset of the `with` statement that has this handler.
pub fn with_statement(minor: u8, instructions: &[u8], handler: u64) -> Option<u64> {
    const SETUP_WITH: u8 = 143;
    const EXTENDED_ARG: u8 = 144;
    let (unit, mut argument) = (if minor < 10 { 1 } else { 2 }, 0u32);
    (0..).step_by(2).zip(instructions.as_chunks().0).find_map(|(offset, [operation, low])| {
        let whole = argument << 8 | u32::from(*low);
        argument = if *operation == EXTENDED_ARG { whole } else { 0 };
        let target = offset + 2 + u64::from(whole) * unit;
        (*operation == SETUP_WITH && target == handler * unit).then_some(offset)
    })
}

/// Whether an instruction calls a `with` statement's `__enter__`. `before` is the one before it.
pub fn enters_with(minor: u8, before: [u8; 2], operation: u8) -> bool {
    match minor {
        ..11 => operation == 143,
        11 | 12 => operation == 53,
        13 => operation == 2,
        // LOAD_SPECIAL of `__enter__`, then a plain call.
        _ => before == [95, 0],
    }
}
