//! Tools whose result is one object.

use std::marker::PhantomData;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{About, Tool, ToolError, arguments, schema};
use crate::host::Host;
use crate::query::budget;

pub trait RecordTool: 'static {
    const ABOUT: &'static About;
    const LANE: &'static str = Self::ABOUT.name;
    type Arguments: DeserializeOwned + JsonSchema;
    /// `None` fields are left out, and `unavailable` is added.
    type Output: Serialize + JsonSchema;

    fn run(host: &Host, arguments: Self::Arguments) -> Result<Self::Output, ToolError>;
}

pub fn record<T: RecordTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { input_schema: OnceLock::new(), tool: PhantomData })
}

struct Registered<T> {
    input_schema: OnceLock<Value>,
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

    fn call(&self, host: &Host, arguments: Map<String, Value>) -> Result<Value, ToolError> {
        let arguments = arguments::conform(arguments, self.input_schema())?;
        let has_limit = arguments.get("limit").or(arguments.get("lines")).is_some();
        let mut output = serde_json::to_value(T::run(host, serde_json::from_value(arguments)?)?)?;
        drop_nulls(&mut output);
        let Value::Object(record) = output else { return Err(ToolError("the result is not an object".into())) };
        Ok(budget::fit_record(record, host.unavailable(), has_limit).into())
    }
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
