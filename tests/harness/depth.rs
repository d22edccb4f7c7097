//! How many builds of Python a run of the tests covers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// The tests use one interpreter.
    Quick,
    /// The tests use one build for each way that CPython keeps its frames and reports its events.
    Standard,
    /// The tests use every build that is installed.
    Heavy,
}

impl Depth {
    /// `cargo xtask test` passes the depth to the tests in this environment variable.
    pub const VARIABLE: &str = "PERFX_DEPTH";

    pub fn current() -> Self {
        let asked = std::env::var(Self::VARIABLE).unwrap_or_default();
        [Self::Quick, Self::Heavy].into_iter().find(|depth| depth.name() == asked).unwrap_or(Self::Standard)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Quick => "quick",
            Self::Standard => "standard",
            Self::Heavy => "heavy",
        }
    }
}
