package metadata

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
)

// EveryBroker is the key in BrokerSettings of the dynamic settings for all brokers.
const EveryBroker = ""

// ErrOutdated refuses a command that was planned on metadata which has since changed. The sender plans again.
var ErrOutdated = kerrors.Refuse(kerr.InvalidUpdateVersion, "the settings were changed meanwhile")

// IsOutdated recognises [ErrOutdated] in the controller's answer, which carries only its code.
func IsOutdated(err error) bool { return errors.Is(err, kerr.InvalidUpdateVersion) }

// SetBrokerSettings replaces the dynamic settings of one broker, or of [EveryBroker],
// with Now, if they still equal Was.
type SetBrokerSettings struct {
	Broker string            `json:"broker"`
	Was    map[string]string `json:"was"`
	Now    map[string]string `json:"now"`
}

func (c SetBrokerSettings) apply(m *Image) error {
	if !maps.Equal(m.BrokerSettings[c.Broker], c.Was) {
		return ErrOutdated
	}
	m.BrokerSettings, m.SettingsIndex = with(m.BrokerSettings, c.Broker, c.Now), m.Index
	return nil
}

// StoreSettings replaces all that the metadata holds of brokers' settings, if none
// of it has changed since the sender's image. The sender works out the values, so
// the rules for them can change without changing what a stored command does.
type StoreSettings struct {
	SettingsIndex  uint64                     `json:"settingsIndex"`
	BrokerSettings map[string]settings.Values `json:"brokerSettings,omitempty"`
	StoredSettings settings.Values            `json:"storedSettings,omitempty"`
	Starts         map[int32]Start            `json:"starts"`
}

func (c StoreSettings) apply(m *Image) error {
	if c.SettingsIndex != m.SettingsIndex {
		return ErrOutdated
	}
	m.BrokerSettings, m.StoredSettings, m.Starts, m.SettingsIndex = c.BrokerSettings, c.StoredSettings, c.Starts, m.Index
	return nil
}

// Layers returns the sources of a node's settings. static is what its start was given.
func (m *Image) Layers(node int32, static settings.Values) settings.Layers {
	own := m.BrokerSettings[strconv.Itoa(int(node))]
	if m.Version() >= StoredSettingsVersion {
		static = settings.WithStored(static, m.StoredSettings)
		for _, d := range settings.ClusterDefaults {
			if len(m.Overriders(d.Name)) > 0 { // one broker's override of a cluster default concerns all
				own = with(own, d.Name, m.DefaultInForce(d))
			}
		}
	}
	return settings.Layers{
		{Source: kmsg.ConfigSourceDynamicBrokerConfig, Values: own},
		{Source: kmsg.ConfigSourceDynamicDefaultBrokerConfig, Values: m.BrokerSettings[EveryBroker]},
		{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: static},
	}
}

// Overriders returns the ids of the brokers that have a dynamic value of their own for a setting.
func (m *Image) Overriders(name string) (brokers []string) {
	for broker, values := range m.BrokerSettings {
		if _, set := values[name]; set && broker != EveryBroker {
			brokers = append(brokers, broker)
		}
	}
	slices.Sort(brokers)
	return brokers
}

// DefaultInForce returns the one value of a cluster default that every node goes by. Kafka
// lets a single broker override a default, and that broker's replicas then differ from the
// others. Here, of the values that the nodes would have, the one that keeps most holds for all.
func (m *Image) DefaultInForce(d settings.ClusterDefault) string {
	var values []string
	overriders := m.Overriders(d.Name)
	for _, broker := range overriders {
		values = append(values, m.BrokerSettings[broker][d.Name])
	}
	lacksOverride := func(id int32) bool { return !slices.Contains(overriders, strconv.Itoa(int(id))) }
	if values == nil || slices.ContainsFunc(m.Nodes(), lacksOverride) {
		values = append(values, m.sharedDefault(d.Name))
	}
	return d.KeepsMost(values...)
}

// sharedDefault returns the value for a broker that has no override.
func (m *Image) sharedDefault(name string) string {
	if value, ok := m.BrokerSettings[EveryBroker][name]; ok {
		return value
	}
	if value, ok := m.StoredSettings[name]; ok {
		return value
	}
	return settings.BuiltInDefault(name)
}
