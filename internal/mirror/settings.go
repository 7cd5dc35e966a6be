package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/settings"
)

// isLocalSetting reports whether a topic's setting is about replication, flushing or tiering. Those
// depend on the nodes and disks that a cluster has, so each cluster keeps its own.
func isLocalSetting(name string) bool {
	return slices.ContainsFunc([]string{
		"min.insync.replicas", "unclean.leader.election.", "leader.replication.", "follower.replication.", "flush.", "no.sync", "remote.", "local.retention.",
	}, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// withSourceSettings returns a topic's own settings with the source's in place of all that are copied.
func withSourceSettings(own, source settings.Values) settings.Values {
	now := settings.Values{}
	maps.Copy(now, own)
	maps.DeleteFunc(now, func(name, _ string) bool { return !isLocalSetting(name) })
	maps.Copy(now, source)
	return now
}

// CheckSettingsEdit refuses a change of a mirrored topic's settings that the mirror would undo.
func CheckSettingsEdit(was, now settings.Values) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(now)), slices.Sorted(maps.Keys(was))) {
		if !isLocalSetting(name) && was[name] != now[name] {
			return kerrors.Refuse(kerr.PolicyViolation, "the topic is mirrored, and its %s follows the source until 'kauri mirror promote'", name)
		}
	}
	return nil
}

// sourceSettings are those in force for one of the source's topics.
type sourceSettings struct {
	values  settings.Values // all that are copied
	leftOut []string        // those that the topic sets itself, and kauri does not have
	err     error
}

// settingsOf asks one broker, and the same each time, since brokers may have different defaults.
func (s *source) settingsOf(ctx context.Context, l layout, topics []string) (map[string]sourceSettings, error) {
	const topicsPerRequest = 1000
	if len(l.brokers) == 0 {
		return nil, s.unreachable(kerr.BrokerNotAvailable)
	}
	broker := slices.MinFunc(l.brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	byTopic, checks := map[string]sourceSettings{}, settingChecks{}
	for some := range slices.Chunk(topics, topicsPerRequest) {
		request := kmsg.NewPtrDescribeConfigsRequest()
		for _, topic := range some {
			request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic})
			byTopic[topic] = sourceSettings{err: errors.New("the source does not describe its settings")}
		}
		response, err := within(ctx, func(ctx context.Context) (*kmsg.DescribeConfigsResponse, error) {
			return request.RequestWith(ctx, s.client.Broker(int(broker.NodeID)))
		})
		if err != nil {
			return nil, s.unreachable(err)
		}
		for _, described := range response.Resources {
			byTopic[described.ResourceName] = checks.read(described)
		}
	}
	return byTopic, nil
}

// settingChecks remembers why each name and value is refused, or nil, since most topics have the same.
type settingChecks map[[2]string]error

func (c settingChecks) check(name, value string) error {
	err, known := c[[2]string{name, value}]
	if !known {
		_, err = settings.ResolveTopic(settings.Values{name: value}, nil)
		c[[2]string{name, value}] = err
	}
	return err
}

func (c settingChecks) read(described kmsg.DescribeConfigsResponseResource) sourceSettings {
	s := sourceSettings{values: settings.Values{}, err: refusal(described.ErrorCode)}
	for _, setting := range described.Configs {
		switch err := c.check(setting.Name, text(setting.Value)); {
		case isLocalSetting(setting.Name):
		case setting.Value != nil && err == nil && !settings.IsVendors(setting.Name):
			s.values[setting.Name] = *setting.Value
		case setting.Value != nil && settings.Acts(setting.Name): // this cluster's default in its place might delete more
			s.err = fmt.Errorf("kauri refuses a setting that it has at the source: %w", err)
		case setting.Source == kmsg.ConfigSourceDynamicTopicConfig:
			s.leftOut = append(s.leftOut, setting.Name)
		}
	}
	// Kafka 3.6 to 3.9 describe both newer bounds at their default, and then go by the older setting.
	if unbounded := strconv.FormatInt(math.MaxInt64, 10); cmp.Or(s.values["message.timestamp.difference.max.ms"], unbounded) != unbounded {
		maps.DeleteFunc(s.values, func(name, value string) bool {
			return value == unbounded && (name == "message.timestamp.before.max.ms" || name == "message.timestamp.after.max.ms")
		})
	}
	return s
}
