package member

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/settings"
)

// The defaults that delete data, such as log.retention.ms, belong to the cluster and are stored in
// its metadata. [metadata.Image.PlanStart] has the rules for what a start may change. A start
// stores its values in two steps, so that neither a slip nor a failed start deletes anything:
//
//  1. Before any log is opened, it stores the values that keep more.
//  2. As its last step that can fail, it stores the values that keep less.

// thisStart is what the metadata is to remember of this start.
func (s start) thisStart() metadata.Start {
	return metadata.Start{Directory: s.Data.Node().Directory, Given: s.Settings.given, Enforced: s.Settings.Enforcement()}
}

// storeWhatKeepsMore is step 1.
func (s start) storeWhatKeepsMore(ctx context.Context) error {
	if err := s.storeStart(ctx, s.Latest().WithoutEditsThatKeepLess(s.Settings.ID, s.thisStart())); err != nil {
		return err
	}
	return s.Settings.inherit(s.Latest())
}

// FinishStart stores the settings of this start that make the cluster keep less, waits for the queued
// file work, and warns of the settings that do not act. Nothing that can fail the start may come after it.
func (m *Member) FinishStart(ctx context.Context) error {
	s := start{m}
	if err := s.storeStart(ctx, s.thisStart()); err != nil {
		return err
	}
	s.ApplyAndAwaitAll()
	s.warnOfOutrankedNames()
	s.warnOfIdleSettings(s.Latest())
	s.warnOfDowngrade()
	return nil
}

// storeStart plans and commits a start's settings, again if another change got in between.
func (s start) storeStart(ctx context.Context, given metadata.Start) error {
	for {
		image := s.Latest()
		if err := s.checkClustersEnforcement(image); err != nil {
			return err
		}
		command, changes := image.PlanStart(s.Settings.ID, given)
		if image.Version() < metadata.StoredSettingsVersion || !changes {
			return nil
		}
		err := Insist(ctx, func() error { _, err := s.Propose(ctx, command); return err })
		if err == nil {
			s.warnOfKeepingLess(image, s.Latest())
		}
		if !metadata.IsOutdated(err) {
			return err
		}
	}
}

// warnOfKeepingLess leaves a trace of why records, offsets or producers are about to go.
func (s start) warnOfKeepingLess(before, after *metadata.Image) {
	for _, d := range settings.ClusterDefaults {
		if was, now := before.DefaultInForce(d), after.DefaultInForce(d); !d.KeepsAsMuch(now, was) {
			s.Logger.Warn("this start makes the cluster keep less", "setting", d.Name, "was", was, "now", now)
		}
	}
}

// warnOfOutrankedNames names a value that would keep more, but that Kafka's order of synonyms
// overrules, as log.retention.ms does log.retention.hours. A built-in value is not named, since
// Kafka's stock server.properties spells it out.
func (s start) warnOfOutrankedNames() {
	for _, d := range settings.ClusterDefaults {
		for _, other := range s.Settings.given[d.Name] {
			winner := s.Settings.given[d.Name][0]
			if other.Source == winner.Source && !d.KeepsAsMuch(winner.Value, other.Value) && !d.IsBuiltIn(other.Value) {
				s.Logger.Warn("a setting does not act, since another name for it comes first", "setting", other.Name, "overruled_by", winner.Name)
			}
		}
	}
}

// warnOfIdleSettings names each value that this start was given and that does not act.
func (s start) warnOfIdleSettings(image *metadata.Image) {
	inForce := map[string]string{}
	for _, d := range settings.DescribeBroker(s.Settings.Layers(image)) {
		inForce[d.Name] = d.Value
	}
	given := settings.Values{}
	for _, d := range settings.ClusterDefaults {
		if value, gives := s.Settings.given.Winner(d.Name); gives && !d.Same(value, inForce[d.Name]) {
			given[d.Name] = value
		}
	}
	for _, d := range settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: s.Settings.static}}) {
		if d.Source != kmsg.ConfigSourceDefaultConfig && settings.Acts(d.Name) && !settings.IsClusterDefault(d.Name) && d.Value != inForce[d.Name] {
			given[d.Name] = d.Value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		s.Logger.Warn("a setting does not act, since the cluster's metadata has another value",
			"setting", name, "given", given[name], "in_force", inForce[name], "to_change_it", s.alterCommand(image, name, given[name]))
	}
}

// alterCommand returns the command line that would put a value in force.
func (s start) alterCommand(image *metadata.Image, name, value string) string {
	alter := "kafka-configs.sh --bootstrap-server " + s.ClientAddress + " --alter --entity-type brokers"
	var steps []string
	for _, broker := range image.Overriders(name) {
		steps = append(steps, fmt.Sprintf("%s --entity-name %s --delete-config %s", alter, broker, name))
	}
	if strings.Contains(value, ",") {
		value = "[" + value + "]"
	}
	return strings.Join(append(steps, fmt.Sprintf("%s --entity-default --add-config '%s=%s'", alter, name, value)), " && ")
}

func (s start) warnOfDowngrade() {
	if shortfalls := s.Settings.Shortfalls(s.Latest().Required(s.Settings.ID).Union(s.Data.Node().Enforced)); shortfalls != nil {
		s.Logger.Warn("secured data is served with less protection, since security.allow.downgrade is set", "lacking", strings.Join(shortfalls, "; "))
	}
}
