fn main() -> std::process::ExitCode {
    fleetmind::cli::main()
}
