fn main() -> std::process::ExitCode {
    perfx::run()
}
