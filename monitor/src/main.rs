#[global_allocator]
static ALLOCATOR: monitor::heap::Allocator = monitor::heap::Allocator;

fn main() -> std::process::ExitCode {
    monitor::cli::main()
}
