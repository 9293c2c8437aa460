fn main() -> std::process::ExitCode {
    fetchfence::cli::main()
}
