"""Lightning under Hydra, which gives each start a dated folder."""

import hydra
import lightning
import torch
from hydra.core.config_store import ConfigStore


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self.layer(batch), (batch.sum(1) > 0).long())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


ConfigStore.instance().store("train", {"ckpt_path": None, "trainer": {"max_epochs": 4, "accelerator": "cpu"}})


@hydra.main(None, "train", version_base="1.3")
def main(config):
    lightning.seed_everything(0)
    folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    saver = lightning.pytorch.callbacks.ModelCheckpoint(f"{folder}/checkpoints", save_last=True)
    trainer = lightning.Trainer(**config.trainer, default_root_dir=folder, callbacks=[saver])
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(160, 8), 8), ckpt_path=config.ckpt_path)


main()
