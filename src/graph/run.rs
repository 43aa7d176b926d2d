//! One run of a program. It holds all its own state, so runs of one program can overlap, and dropping one ends it.

use super::operators::Progress;
use super::program::{InputSource, Instruction};
use super::{Inputs, Program, Step, Value};
use crate::error::{Error, List, Result, ensure};
use crate::heap;
use crate::tensor::out_of_memory;
use std::rc::Rc;

pub struct Run {
    program: Rc<Program>,
    slots: Vec<Value>,
    next: usize,
    /// The operands of the current step.
    operands: Vec<Value>,
    fetches: Vec<usize>,
    /// How far the next step has come, if the run paused within it.
    progress: Option<Progress>,
}

impl Run {
    /// `inputs` has a value for each parameter of the graph, and `fetches` the positions of the outputs to give.
    pub fn new(program: Rc<Program>, inputs: Vec<Value>, fetches: &[usize]) -> Self {
        let mut slots = vec![Value::Absent; program.slots];
        store(&mut slots, &program.inputs, &mut inputs.into_iter());
        Self { program, slots, next: 0, operands: Vec::new(), fetches: fetches.into(), progress: None }
    }

    /// Runs until the outputs are ready, or returns `None` once `pause` says so. `pause` is called after each step, or
    /// part of one.
    pub fn advance(&mut self, pause: &mut dyn FnMut(&Step) -> bool) -> Result<Option<Vec<Value>>> {
        let program = self.program.clone();
        while let Some(step) = program.steps.get(self.next) {
            if self.progress.is_none() {
                self.load(&step.inputs);
            }
            self.next += 1;
            let outcome = self.execute(step).map_err(|cause| self.step_error(step, cause));
            self.operands.clear();
            outcome?;
            if pause(step) {
                return Ok(None);
            }
        }
        self.load(&program.outputs);
        let outputs = std::mem::take(&mut self.operands);
        Ok(Some(self.fetches.iter().map(|&output| outputs.get(output).cloned().unwrap_or_default()).collect()))
    }

    fn load(&mut self, sources: &[InputSource]) {
        for source in sources {
            self.operands.push(match *source {
                InputSource::Constant(ref constant) => constant.clone(),
                InputSource::Copy(slot) => self.slots[slot].clone(),
                InputSource::Take(slot) => std::mem::take(&mut self.slots[slot]),
            });
        }
    }

    fn execute(&mut self, step: &Step) -> Result<()> {
        let mut inputs = Inputs { values: &mut self.operands, output_count: step.outputs.len() };
        match step.instruction {
            Instruction::Apply(ref operator) => {
                let outputs = operator.run(&mut inputs)?.0;
                let (given, wanted) = (outputs.len(), step.outputs.len());
                ensure!(given >= wanted, Value, "it has {wanted} outputs, but gives only {given}");
                store(&mut self.slots, &step.outputs, &mut outputs.into_iter());
            }
            Instruction::Rows(ref layers) => {
                let mut progress = self.progress.take().map_or_else(|| layers.start(&inputs), Ok)?;
                if layers.advance(&mut progress)? {
                    store(&mut self.slots, &step.outputs, &mut progress.outputs.into_iter().map(Value::Tensor));
                } else {
                    (self.progress, self.next) = (Some(progress), self.next - 1);
                }
            }
            Instruction::Move => store(&mut self.slots, &step.outputs, &mut self.operands.drain(..)),
            Instruction::SkipUnless(count) if inputs.int(0)? == 0 => self.next += count,
            Instruction::SkipUnless(_) => {}
            // A loop can pile up views until memory is full. They allocate no buffer, so nothing else would report that
            // as an error.
            Instruction::Jump(_) if !heap::has_headroom() => return Err(out_of_memory(size_of::<Value>() as u64)),
            Instruction::Jump(distance) => self.next = self.next.wrapping_add_signed(distance),
        }
        Ok(())
    }

    #[cold]
    fn step_error(&self, step: &Step, cause: Error) -> Error {
        let given = self.operands.iter().rposition(|operand| !matches!(operand, Value::Absent));
        let operands = List(&self.operands[..given.map_or(0, |last| last + 1)]);
        let (name, operator) = (step.name(), step.operator());
        Error::new(cause.code(), format_args!("node \"{name}\" ({operator}) failed on {operands}: {cause}"))
    }
}

fn store(slots: &mut [Value], targets: &[Option<usize>], values: &mut dyn Iterator<Item = Value>) {
    for (target, value) in targets.iter().zip(values) {
        if let Some(slot) = *target {
            slots[slot] = value;
        }
    }
}
