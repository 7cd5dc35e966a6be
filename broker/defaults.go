package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
)

// liveSettings joins what a node was started with to what the metadata holds.
type liveSettings struct {
	node   int32
	static settings.Values
	// latest saves doing that again for each topic and each request.
	latest atomic.Pointer[joinedSettings]
}

type joinedSettings struct {
	settingsIndex uint64
	layers        settings.Layers
	expiry        settings.Expiry
}

func (l *liveSettings) at(image *metadata.Image) *joinedSettings {
	if latest := l.latest.Load(); latest != nil && latest.settingsIndex == image.SettingsIndex {
		return latest
	}
	joined := &joinedSettings{settingsIndex: image.SettingsIndex, layers: slices.Clip(image.Layers(l.node, l.static))}
	var err error
	if joined.expiry, err = settings.ResolveExpiry(joined.layers); err != nil {
		// Each value was checked before it was stored. If one is unsound even so, nothing may expire by it.
		joined.expiry = settings.Expiry{Offsets: settings.Forever, TransactionalIDs: settings.Forever, Producers: settings.Forever}
	}
	l.latest.Store(joined)
	return joined
}

// layers are the sources of this broker's settings.
func (b *Broker) layers(image *metadata.Image) settings.Layers { return b.live.at(image).layers }

// expiry returns how long offsets, transactional ids and producers are kept now.
func (b *Broker) expiry() settings.Expiry { return b.live.at(b.node.Image()).expiry }

// thisStart is what the metadata is to remember of this start.
func (b *Broker) thisStart() metadata.Start {
	return metadata.Start{Directory: b.data.Node().Directory, Given: b.given, Enforced: b.settings.Enforcement()}
}

// takeUpSettings stores the defaults that keep more, before any log is opened and
// could delete by the earlier ones.
func (b *Broker) takeUpSettings(ctx context.Context) error {
	if err := b.storeStart(ctx, b.node.Image().WithoutEditsThatKeepLess(b.id, b.thisStart())); err != nil {
		return err
	}
	return b.inheritSettings()
}

// finishSettings stores the rest. It is a start's last step that can fail, so one that is refused deletes nothing.
func (b *Broker) finishSettings(ctx context.Context) error {
	if err := b.storeStart(ctx, b.thisStart()); err != nil {
		return err
	}
	b.catchUp()
	b.warnOfOutrankedNames()
	b.warnOfIdleSettings(b.node.Image())
	b.warnOfDowngrade()
	return nil
}

func (b *Broker) storeStart(ctx context.Context, start metadata.Start) error {
	for {
		image := b.node.Image()
		if err := b.checkClustersEnforcement(image); err != nil {
			return err
		}
		command, changes := image.PlanStart(b.id, start)
		if image.Version() < metadata.StoredSettingsVersion || !changes {
			return nil
		}
		err := b.insist(ctx, func() error { _, err := b.propose(ctx, 0, command); return err })
		if err == nil {
			b.warnOfKeepingLess(image, b.node.Image())
		}
		if !metadata.IsOutdated(err) {
			return err
		}
	}
}

// warnOfKeepingLess leaves a trace of why records, offsets or producers are about to go.
func (b *Broker) warnOfKeepingLess(before, after *metadata.Image) {
	for _, d := range settings.ClusterDefaults {
		if was, now := before.DefaultInForce(d), after.DefaultInForce(d); !d.KeepsAsMuch(now, was) {
			b.logger.Warn("this start makes the cluster keep less", "setting", d.Name, "was", was, "now", now)
		}
	}
}

// warnOfOutrankedNames names a value that would keep more, if Kafka's order did not put
// another name of the same setting first. The built-in one is in Kafka's stock file.
func (b *Broker) warnOfOutrankedNames() {
	for _, d := range settings.ClusterDefaults {
		for _, other := range b.given[d.Name] {
			winner := b.given[d.Name][0]
			if other.Source == winner.Source && !d.KeepsAsMuch(winner.Value, other.Value) && !d.IsBuiltIn(other.Value) {
				b.logger.Warn("a setting does not act, since another name for it comes first", "setting", other.Name, "overruled_by", winner.Name)
			}
		}
	}
}

// inheritSettings takes up the settings that an import has stored.
func (b *Broker) inheritSettings() error {
	image := b.node.Image()
	if len(image.StoredSettings) == 0 {
		return nil
	}
	dataDir := b.settings.DataDir
	b.static = settings.WithStored(b.live.static, image.StoredSettings)
	inherited, _, err := settings.ResolveBroker(b.static)
	if err != nil {
		return fmt.Errorf("with the settings that the cluster has stored, %w", err)
	}
	b.settings, b.settings.DataDir = inherited, dataDir
	return nil
}

// warnOfIdleSettings names each value that this start was given and that does not act.
func (b *Broker) warnOfIdleSettings(image *metadata.Image) {
	inForce := map[string]string{}
	for _, d := range settings.DescribeBroker(b.layers(image)) {
		inForce[d.Name] = d.Value
	}
	given := settings.Values{}
	for _, d := range settings.ClusterDefaults {
		if value, gives := b.given.Winner(d.Name); gives && !d.Same(value, inForce[d.Name]) {
			given[d.Name] = value
		}
	}
	for _, d := range settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: b.live.static}}) {
		if d.Source != kmsg.ConfigSourceDefaultConfig && settings.Acts(d.Name) && !settings.IsClusterDefault(d.Name) && d.Value != inForce[d.Name] {
			given[d.Name] = d.Value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		b.logger.Warn("a setting does not act, since the cluster's metadata has another value",
			"setting", name, "given", given[name], "in_force", inForce[name], "to_change_it", b.alterCommand(image, name, given[name]))
	}
}

// alterCommand returns the command line that would put a value in force.
func (b *Broker) alterCommand(image *metadata.Image, name, value string) string {
	alter := "kafka-configs.sh --bootstrap-server " + b.address + " --alter --entity-type brokers"
	var steps []string
	for _, broker := range image.Overriders(name) {
		steps = append(steps, fmt.Sprintf("%s --entity-name %s --delete-config %s", alter, broker, name))
	}
	if strings.Contains(value, ",") {
		value = "[" + value + "]"
	}
	return strings.Join(append(steps, fmt.Sprintf("%s --entity-default --add-config '%s=%s'", alter, name, value)), " && ")
}
