//! The HTTP endpoint. It reads only what has been published, so a scrape never waits on a target.

mod routes;
mod security;

use super::{Shared, lock};
use anyhow::{Result, anyhow};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
pub use security::Security;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 64;
const HEADER_DEADLINE: Duration = Duration::from_secs(5);
/// For the handshake, the one request and its response.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(20);
const MAX_REQUEST_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Handle(Arc<Mutex<Arc<Security>>>);

pub fn bind(address: &str) -> Result<TcpListener> {
    // Other exporters take ":PORT" for every interface.
    let full = if address.starts_with(':') { format!("[::]{address}") } else { address.into() };
    TcpListener::bind(full).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; stop what uses it, or give another HOST:PORT with --web.listen-address")
    })
}

/// Serves on a thread of its own, for as long as the process lives.
pub(super) fn serve(
    listener: TcpListener,
    security: Security,
    shared: Arc<Shared>,
) -> Result<Handle> {
    let handle = Handle(Arc::new(Mutex::new(Arc::new(security))));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.max_blocking_threads(1).enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let accepting = accept(listener, handle.clone(), shared);
    super::spawn("web", move || runtime.block_on(accepting))?;
    Ok(handle)
}

impl Handle {
    pub fn set_security(&self, security: Security) {
        *lock(&self.0) = Arc::new(security);
    }
}

async fn accept(listener: tokio::net::TcpListener, handle: Handle, shared: Arc<Shared>) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // Close the oldest connection, so that idle ones cannot lock Prometheus out.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let connection = serve_client(stream, lock(&handle.0).clone(), shared.clone());
        open.push_back(tokio::spawn(timeout(CONNECTION_DEADLINE, connection)));
    }
}

async fn serve_client(stream: TcpStream, security: Arc<Security>, shared: Arc<Shared>) {
    let Some(tls) = &security.tls else { return converse(stream, &security, &shared).await };
    if let Ok(stream) = tls.accept(stream).await {
        converse(stream, &security, &shared).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    security: &Arc<Security>,
    shared: &Shared,
) {
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(routes::respond(request, security, shared).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE);
    http.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("dropped an HTTP connection: {error}");
    }
}
