package member

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// Settings are what a node goes by. The embedded values are fixed once the node has joined. The
// methods that take an image add the dynamic and stored settings that the metadata holds.
type Settings struct {
	settings.Broker
	ID int32

	static    settings.Values // what this start was given
	inherited settings.Values // static, with what the cluster had stored when the node joined
	given     settings.Given  // where this start's values for the defaults that delete came from
	// latest saves joining the layers again for each topic and each request.
	latest atomic.Pointer[joinedSettings]
}

type joinedSettings struct {
	settingsIndex uint64
	layers        settings.Layers
	expiry        settings.Expiry
}

// ResolveSettings checks a start's settings. A dataDir that is not empty wins over log.dirs.
func ResolveSettings(static settings.Values, given settings.Given, fsys vfs.FS, dataDir string, logger *slog.Logger) (*Settings, error) {
	resolved, warnings, err := settings.ResolveBroker(static)
	if err != nil {
		return nil, err
	}
	unheeded, err := resolved.Security.CheckHeeded(static)
	if err != nil {
		return nil, err
	}
	for _, warning := range append(warnings, unheeded...) {
		logger.Warn("a setting is ignored", "setting", warning)
	}
	s := &Settings{Broker: resolved, static: static, inherited: static, given: given}
	if s.DataDir = cmp.Or(dataDir, s.DataDir); s.DataDir == "" {
		return nil, errors.New("a broker needs a data directory")
	}
	if fsys == vfs.OS() {
		if s.DataDir, err = filepath.Abs(s.DataDir); err != nil {
			return nil, err
		}
	}
	// A start that names no node takes the id that its data directory has.
	if id, found := datadir.StoredNodeID(manifest.Dir{FS: fsys, Path: s.DataDir}); found && !s.namesNode() && int(id) != s.NodeID {
		s.NodeID = int(id)
		static["node.id"] = strconv.Itoa(s.NodeID)
	}
	s.ID, static["log.dirs"] = int32(s.NodeID), s.DataDir
	return s, nil
}

func (s *Settings) namesNode() bool { return s.static["node.id"] != "" || s.static["broker.id"] != "" }

// inherit takes up the settings that the cluster has stored, such as those of an import.
func (s *Settings) inherit(image *metadata.Image) error {
	if len(image.StoredSettings) == 0 {
		return nil
	}
	s.inherited = settings.WithStored(s.static, image.StoredSettings)
	delete(s.inherited, "log.dirs") // a comma would make it two directories
	resolved, _, err := settings.ResolveBroker(s.inherited)
	if err != nil {
		return fmt.Errorf("with the settings that the cluster has stored, %w", err)
	}
	resolved.DataDir = s.DataDir
	s.Broker = resolved
	return nil
}

func (s *Settings) at(image *metadata.Image) *joinedSettings {
	if latest := s.latest.Load(); latest != nil && latest.settingsIndex == image.SettingsIndex {
		return latest
	}
	joined := &joinedSettings{settingsIndex: image.SettingsIndex, layers: slices.Clip(image.Layers(s.ID, s.static))}
	var err error
	if joined.expiry, err = settings.ResolveExpiry(joined.layers); err != nil {
		// Each value was checked before it was stored. If one is unsound even so, nothing may expire by it.
		joined.expiry = settings.Expiry{Offsets: settings.Forever, TransactionalIDs: settings.Forever, Producers: settings.Forever}
	}
	s.latest.Store(joined)
	return joined
}

// Layers returns the sources of this broker's settings, the strongest first.
func (s *Settings) Layers(image *metadata.Image) settings.Layers { return s.at(image).layers }

// Expiry returns how long offsets, transactional ids and producers are kept.
func (s *Settings) Expiry(image *metadata.Image) settings.Expiry { return s.at(image).expiry }

// TopicLayers adds to [Settings.Layers] the default of min.insync.replicas, which depends on a
// topic's replication factor.
func (s *Settings) TopicLayers(image *metadata.Image, replicas int) settings.Layers {
	return append(s.Layers(image), settings.Layer{
		Source: kmsg.ConfigSourceDefaultConfig, Values: settings.Values{"min.insync.replicas": strconv.Itoa(min(2, replicas))},
	})
}

// Topic returns the settings in force for a topic.
func (s *Settings) Topic(image *metadata.Image, t *metadata.Topic) (settings.Topic, error) {
	return settings.ResolveTopic(t.Settings, s.TopicLayers(image, t.Factor()))
}

// ReplicationFactor returns the replication factor of a topic that names none. Only the built-in
// default shrinks to fit a small cluster.
func (s *Settings) ReplicationFactor(image *metadata.Image) int {
	if _, set := s.inherited["default.replication.factor"]; set {
		return s.DefaultReplicas
	}
	return min(s.DefaultReplicas, len(image.Voters))
}

// InternalTopic returns the settings for __consumer_offsets or __transaction_state.
func (s *Settings) InternalTopic(name string) settings.InternalTopic {
	if name == records.TransactionsTopic {
		return s.Transactions.Topic
	}
	return s.Groups.Topic
}

// CheckEnforcement stops a start that would admit clients whom the data was closed to.
func (s *Settings) CheckEnforcement(required settings.Enforcement, reason string) error {
	if shortfalls := s.Shortfalls(required); shortfalls != nil {
		return s.refuseDowngrade(reason + ", and this start would enforce less: " + strings.Join(shortfalls, "; "))
	}
	return nil
}

// refuseDowngrade returns the error for a start that enforces less than an earlier one, or nil if
// security.allow.downgrade says that this is meant.
func (s *Settings) refuseDowngrade(what string) error {
	if s.Security.AllowDowngrade {
		return nil
	}
	return fmt.Errorf("%s. Start it with its security settings or, if this is meant, with security.allow.downgrade=true", what)
}
