//! How the server says no: a status, and problems in the shape that the command line's JSON has.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use regatta_core::Error;
use regatta_core::error::Category;
use serde_json::json;

pub(super) type Answer<T> = Result<T, Refusal>;

pub(super) struct Refusal {
    status: StatusCode,
    error: Error,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let error = Error::usage(message);
        Self { status, error }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        let error = self.error.hint(hint);
        Self { error, ..self }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = Json(json!({"errors": self.error.problems()}));
        let mut response = (self.status, body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let scheme = HeaderValue::from_static("Bearer");
            (response.headers_mut()).insert(header::WWW_AUTHENTICATE, scheme);
        }
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = if error.is(Category::Usage) {
            StatusCode::BAD_REQUEST
        } else if error.is(Category::Unreachable) {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::CONFLICT
        };
        Self { status, error }
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for Refusal {
    fn from(rejection: PathRejection) -> Self {
        Self::new(StatusCode::NOT_FOUND, rejection.body_text())
    }
}
