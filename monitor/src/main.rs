/// musl's own maps and unmaps memory so often that it takes a third of an inspection.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    monitor::cli::main()
}
