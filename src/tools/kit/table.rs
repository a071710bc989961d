//! Tools whose result is rows. Each says what its rows and columns are, and the query engine does the rest.

use std::sync::OnceLock;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::column::{Column, row_schema};
use super::{About, Tool, ToolError, arguments, schema};
use crate::host::Host;
use crate::query::{Order, Plan, Query, Rows, Schema};
use crate::unavailable::Unavailable;

pub trait TableTool: 'static {
    const ABOUT: &'static About;
    const LANE: &'static str = Self::ABOUT.name;
    /// Puts the most telling rows first.
    const ORDER: &'static [Order];
    /// Fields that tell rows apart.
    const IDENTITY: &'static [&'static str];
    /// Its own, beside the query arguments.
    type Arguments: DeserializeOwned + JsonSchema;
    type Row;

    fn columns() -> Vec<Column<Self::Row>>;

    fn rows(host: &Host, arguments: Self::Arguments, plan: &Plan) -> Result<Vec<Self::Row>, ToolError>;
}

pub fn table<T: TableTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { layout: OnceLock::new() })
}

struct Registered<T: TableTool> {
    layout: OnceLock<Layout<T::Row>>,
}

struct Layout<R> {
    columns: Vec<Column<R>>,
    schema: Schema,
    input_schema: Value,
}

impl<T: TableTool> Registered<T> {
    fn layout(&self) -> &Layout<T::Row> {
        self.layout.get_or_init(|| {
            let columns = T::columns();
            let fields = columns.iter().map(|column| column.field.clone()).collect();
            Layout {
                columns,
                schema: Schema { fields, default_order: T::ORDER, identity: T::IDENTITY },
                input_schema: schema::input::<T::Arguments>(schema::properties(&schema::of::<Query>())),
            }
        })
    }
}

impl<T: TableTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn lane(&self) -> &'static str {
        T::LANE
    }

    fn description(&self) -> String {
        let names = |lean: bool| {
            let fields = self.layout().schema.fields.iter().filter(|field| field.is_lean == lean);
            fields.map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let more = Some(names(false)).filter(|names| !names.is_empty()).map(|names| format!("; on request: {names}"));
        format!("{} Fields: {}{}.", T::ABOUT.description, names(true), more.unwrap_or_default())
    }

    fn input_schema(&self) -> &Value {
        &self.layout().input_schema
    }

    fn output_schema(&self) -> Value {
        let count = json!({"type": "integer", "minimum": 0});
        schema::with_unavailable(json!({
            "type": "object",
            "properties": {
                "rows": {"type": "array", "items": row_schema(&self.layout().columns)},
                "matched": count,
                "total": count,
                "groups": count,
                "truncated": {"type": "boolean"},
                "next_offset": count,
            },
            "required": ["rows", "matched", "total", "truncated"],
        }))
    }

    fn thorough_arguments(&self) -> Map<String, Value> {
        Map::from_iter([("fields".to_owned(), json!(["*"])), ("limit".to_owned(), json!(1_000_000))])
    }

    fn call(&self, host: &Host, arguments: Map<String, Value>) -> Result<Value, ToolError> {
        let layout = self.layout();
        let arguments = arguments::conform(arguments, &layout.input_schema)?;
        let plan = Plan::new(&layout.schema, &Query::deserialize(&arguments)?, Timestamp::now())?;
        let rows = T::rows(host, serde_json::from_value(arguments)?, &plan)?;
        Ok(plan.run(&Table { host, columns: &layout.columns, rows: &rows }).into_value()?)
    }
}

struct Table<'a, R> {
    host: &'a Host<'a>,
    columns: &'a [Column<R>],
    rows: &'a [R],
}

impl<R> Rows for Table<'_, R> {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        // With no cells, whatever is left of a query that no one awaits is soon over.
        (!self.host.is_cancelled()).then(|| (self.columns[field].get)(&self.rows[row], self.host))?
    }

    fn prepare(&self, rows: &[usize], field: usize) {
        if let Some(prepare) = self.columns[field].prepare {
            prepare(self.host, &rows.iter().map(|row| &self.rows[*row]).collect::<Vec<_>>());
        }
    }

    fn unavailable(&self) -> Vec<Unavailable> {
        self.host.unavailable()
    }
}
