//! `cargo xtask random` runs the test that traces random programs, on many more programs than usual.

use anyhow::Result;
use perfx_tests::depth::Depth;
use serde_json::json;

use crate::{provision, shell, test};

#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value_t = 2_000, value_parser = clap::value_parser!(u32).range(1..))]
    programs: u32,
    /// The first program's seed
    #[arg(long, default_value_t = 0)]
    seed: u32,
    /// Test only this engine
    #[arg(long)]
    engine: Option<String>,
    /// Test only this build, named as in the report of a mismatch
    #[arg(long)]
    build: Option<String>,
}

pub fn run(Options { programs, seed, engine, build }: &Options) -> Result<()> {
    provision::interpreters()?;
    let request = json!({"programs": programs, "seed": seed, "engine": engine, "build": build});
    let arguments = ["--nocapture", "random_programs::every_engine"];
    shell::run(test::end_to_end(Depth::Heavy, 1).args(arguments).env("PERFX_RANDOM", request.to_string()))
}
