package broker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
)

// tryUpgrade raises the metadata's version if every node supports it. Each start
// tries, so the last node to be upgraded serves under the new version at once.
func (b *Broker) tryUpgrade(ctx context.Context) {
	if err := b.node.Upgrade(ctx); err != nil {
		b.logger.Info("the metadata keeps its version until every node is up and runs this release", "version", b.node.Image().Version(), "reason", err)
	}
}

// finishUpgrade has the controller go on trying, since a node may have been down at
// the last start, or an old one may be removed and never upgraded.
func (b *Broker) finishUpgrade() {
	ticker := time.NewTicker(b.settings.Cluster.Session / 2)
	defer ticker.Stop()
	for b.node.Image().Version() < metadata.LatestVersion {
		select {
		case <-ticker.C:
			if b.node.Leads() {
				_ = b.node.Upgrade(b.running) // the start has logged why it must wait
			}
		case <-b.running.Done():
			return
		}
	}
	b.logger.Info("every node runs this release, and the metadata's version has been raised", "version", metadata.LatestVersion)
	b.warnOfIdleSettings(b.node.Image())
}

// checkKnownEverywhere refuses a setting while a node of the first release may be in
// the cluster, since that node would disregard all the settings stored beside it.
func checkKnownEverywhere(image *metadata.Image, values settings.Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !settings.FitsVersion1(name, values[name]) {
			return image.Require(metadata.StoredSettingsVersion, "the setting "+name)
		}
	}
	return nil
}
