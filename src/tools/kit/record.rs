//! Tools whose result is one object.

use std::marker::PhantomData;
use std::sync::OnceLock;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::{About, Input, Merging, Tool, ToolError, Types, across, arguments, schema};
use crate::answer::{Unavailable, budget};
use crate::host::Host;
use crate::query::{Query, Schema};

pub trait RecordTool: 'static {
    const ABOUT: &'static About;
    const LANE: &'static str = Self::ABOUT.name;
    const TYPES: Types = &[];
    type Arguments: DeserializeOwned + JsonSchema;
    /// `None` fields are left out, and `unavailable` is added.
    type Output: Serialize + JsonSchema;

    fn run(host: &Host, arguments: Self::Arguments) -> Result<Self::Output, ToolError>;

    /// Finds what is wrong with the arguments before a fleet query sends them to every node.
    fn check(_: Self::Arguments) -> Result<(), ToolError> {
        Ok(())
    }

    fn merging(_arguments: &Map<String, Value>) -> Merging {
        Merging::Whole { bulky: &[] }
    }

    /// A merge keeps only the rows, so these say what else in the result shows that they are incomplete.
    fn notes_for_merge(_: &Self::Output) -> Vec<Unavailable> {
        Vec::new()
    }
}

pub fn record<T: RecordTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { input_schema: OnceLock::new(), output_schema: OnceLock::new(), tool: PhantomData })
}

struct Registered<T> {
    input_schema: OnceLock<Value>,
    output_schema: OnceLock<Value>,
    tool: PhantomData<fn() -> T>,
}

impl<T: RecordTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn lane(&self) -> &'static str {
        T::LANE
    }

    fn input_schema(&self) -> &Value {
        self.input_schema.get_or_init(|| schema::input::<T::Arguments>(Map::new()))
    }

    fn output_schema(&self) -> Value {
        schema::with_unavailable(schema::of::<T::Output>())
    }

    fn check(&self, arguments: Map<String, Value>, _: Timestamp) -> Result<Map<String, Value>, ToolError> {
        let arguments = arguments::conform(arguments, self.input_schema())?;
        T::check(T::Arguments::deserialize(&arguments)?)?;
        Ok(serde_json::from_value(arguments)?)
    }

    fn merge_schema(&self, arguments: &Map<String, Value>, query: &Query) -> Result<Schema, ToolError> {
        Ok(across::schema(self.kept_output_schema(), &T::merging(arguments), T::TYPES, query, std::iter::empty()))
    }

    fn call(&self, host: &Host, Input { arguments, share, .. }: Input) -> Result<Box<RawValue>, ToolError> {
        let mut arguments = arguments::conform(arguments, self.input_schema())?;
        let Some(share) = share else { return Ok(to_raw_value(&Self::result(host, arguments)?.0)?) };
        let merging = T::merging(arguments.as_object().unwrap_or(&Map::new()));
        // The query and its counts are of the whole list, and not of its first page or a log's last few lines.
        for name in ["lines", "limit"] {
            let most = &self.input_schema()["properties"][name]["maximum"];
            if matches!(merging, Merging::Each(..)) && most.is_u64() && arguments[name].is_null() {
                arguments[name] = most.clone();
            }
        }
        let (result, notes) = Self::result(host, arguments)?;
        Ok(to_raw_value(&across::part(result, notes, self.kept_output_schema(), &merging, T::TYPES, &share)?)?)
    }
}

impl<T: RecordTool> Registered<T> {
    fn kept_output_schema(&self) -> &Value {
        self.output_schema.get_or_init(schema::of::<T::Output>)
    }

    /// With its notes for a merge.
    fn result(host: &Host, arguments: Value) -> Result<(Value, Vec<Unavailable>), ToolError> {
        let has_limit = arguments.get("limit").or(arguments.get("lines")).is_some();
        let output = T::run(host, serde_json::from_value(arguments)?)?;
        let notes = T::notes_for_merge(&output);
        Ok((budget::fit_record(to_record(output)?, host.unavailable(), has_limit).into(), notes))
    }
}

pub fn to_record(output: impl Serialize) -> Result<Map<String, Value>, ToolError> {
    let mut output = serde_json::to_value(output)?;
    drop_nulls(&mut output);
    if let Value::Object(record) = output { Ok(record) } else { Err(ToolError("the result is not an object".into())) }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
