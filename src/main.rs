fn main() -> std::process::ExitCode {
    genesis::cli::main()
}
