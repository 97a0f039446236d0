//! A broker inside another program: `cargo run --example embed`. It starts, passes one message and stops.

use anyhow::{Context, ensure};
use mantou::{Server, config::Settings};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut settings = Settings { data_dir: folder.path().into(), ..Settings::default() };
    for listener in
        [&mut settings.stomp, &mut settings.ws, &mut settings.amqp, &mut settings.openwire, &mut settings.admin]
    {
        listener.address.set_port(0);
    }
    let server = Server::start(settings).await?;
    let address = server.serving().context("only a PostgreSQL store has standbys")?.stomp.address;

    // Any STOMP client would do here.
    let mut client = BufReader::new(TcpStream::connect(address).await?);
    client.write_all(b"CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:/queue/buns\n\n\0").await?;
    client.write_all(b"SEND\ndestination:/queue/buns\n\nsteamed\0").await?;
    let mut frames = client.split(0);
    let (_connected, message) = (frames.next_segment().await?, frames.next_segment().await?);
    let message = String::from_utf8(message.context("the broker closed the connection")?)?;
    ensure!(message.ends_with("steamed"), "the broker said: {message}");
    println!("{message}");
    drop(frames);

    server.shut_down().await
}
