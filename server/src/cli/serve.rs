//! `mantou serve`.

#[derive(clap::Args)]
pub struct Arguments {}

pub async fn run(_: Arguments) -> anyhow::Result<()> {
    anyhow::bail!("there are no listeners yet")
}
