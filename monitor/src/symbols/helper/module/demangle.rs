//! Turns a linker's name into the programmer's.

use crate::symbols::protocol::MAX_TEXT;
use cpp_demangle::DemangleOptions;

/// Without parameters, hashes or the compiler's suffixes.
pub fn demangle(name: &str) -> String {
    let name = without_suffixes(name);
    let rust = || rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
    shortened(&rust().or_else(|| cpp(name)).unwrap_or_else(|| name.to_owned()))
}

pub fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT)].to_owned()
}

fn cpp(name: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would be read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name))?.ok()?;
    symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
}

/// Cutting at the first dot would ruin Go's and Rust's names.
fn without_suffixes(mut name: &str) -> &str {
    let mut numbered = false;
    while let Some((stem, suffix)) = name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()) {
        let is_number = !suffix.is_empty() && suffix.bytes().all(|byte| byte.is_ascii_digit());
        let is_clone = matches!(suffix, "isra" | "constprop" | "part" | "lto_priv" | "llvm");
        if !(is_number || (numbered && is_clone) || matches!(suffix, "cold" | "localalias")) {
            break;
        }
        (name, numbered) = (stem, is_number);
    }
    name
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        for (raw, expected) in [
            ("f", "f"),
            ("lock_job.isra.0.part.1.cold", "lock_job"),
            ("counter_lock.2", "counter_lock"),
            ("main.(*Server).part", "main.(*Server).part"),
            ("_ZN7pbsnode9lock_nodeEPKci.constprop.0", "pbsnode::lock_node"),
            ("_Z4takeIiEvT_", "take<int>"),
            ("_Z4takeIiEvT9223372036854775807_", "take<int>"),
            ("_ZN3std6thread4park17h0123456789abcdefE.llvm.42", "std::thread::park"),
            ("_RNvCs1234_4pool4take", "pool::take"),
        ] {
            assert_eq!(demangle(raw), expected);
        }
    }
}
