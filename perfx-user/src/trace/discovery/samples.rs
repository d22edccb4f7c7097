//! What a moment's sampling has seen. The choice of what to trace is a pure function of this.

use perfx_results::model::breakdown::Place;

use crate::cpython::frameworks::EntryPoint;
use crate::trace::pipeline::symbolize::Origin;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The function, with the line of its `def`.
    pub function: Place,
    pub origin: Origin,
    /// The line that the frame is running.
    pub line: u32,
}

/// The frames of one sample, the outermost first.
pub type Stack = Vec<Frame>;

#[derive(Default)]
pub struct ThreadSamples {
    pub is_main: bool,
    /// The share of one CPU that the thread used while it was sampled.
    pub cpu_share: f64,
    pub stacks: Vec<Stack>,
}

#[derive(Default)]
pub struct ProcessSamples {
    pub threads: Vec<ThreadSamples>,
    /// The rows whose functions are loaded in the process.
    pub entry_points: Vec<&'static EntryPoint>,
    /// The modules that the process has imported, of those that some host requires.
    pub modules: Vec<&'static str>,
}

impl ProcessSamples {
    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.threads.iter().flat_map(|thread| &thread.stacks)
    }

    pub fn main_stacks(&self) -> impl Iterator<Item = &Stack> {
        self.threads.iter().filter(|thread| thread.is_main).flat_map(|thread| &thread.stacks)
    }
}

#[cfg(test)]
impl ThreadSamples {
    /// Makes a thread from stacks, each with the number of times that it was seen. A stack is written as
    /// `FILE:FUNCTION` for each frame, where `@` stands for site-packages and `%` for the standard library.
    pub fn parse(is_main: bool, cpu_share: f64, stacks: &[(usize, &str)]) -> Self {
        let parse_frame = |text: &str| {
            let (file, function) = text.split_once(':').unwrap();
            let file = file.replace('@', "/venv/site-packages/").replace('%', "/usr/lib/python3.12/");
            let function = Place { function: function.into(), file: file.as_str().into(), line: 1 };
            Frame { function, origin: Origin::of(&file), line: 2 }
        };
        let parse_stack = |&(times, text): &(usize, &str)| {
            vec![text.split_whitespace().map(parse_frame).collect::<Stack>(); times]
        };
        Self { is_main, cpu_share, stacks: stacks.iter().flat_map(parse_stack).collect() }
    }
}
