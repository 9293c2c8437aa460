/// A request makes about a hundred small allocations, which cost a tenth of its time in glibc's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    fetchfence::cli::main()
}
