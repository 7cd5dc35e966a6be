package backup

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

const (
	catalogMagic    = "kauricat"
	maxCatalogBytes = 1 << 30

	noEpoch = -1
)

// A catalog is the content of kauri.catalog: all that a backup holds besides its logs.
type catalog struct {
	// Run counts the runs that have finished. While it is 0, the catalog only claims the directory for its node.
	Run    int64           `json:"run"`
	Began  time.Time       `json:"began,omitzero"`
	Node   datadir.Node    `json:"node"`
	Image  json.RawMessage `json:"image,omitempty"`
	Copies []replicaCopy   `json:"copies,omitempty"`
	// StoppedAt is when a cluster's node had last run, if it was not running.
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	// Dropped names the earlier run's copies that are yet to be removed. Nothing else is, since it may be the operator's.
	Dropped []string `json:"dropped,omitempty"`

	image *metadata.Image
}

// A replicaCopy describes the copy of one replica.
type replicaCopy struct {
	metadata.Ref
	// Run is the run that made the copy. It is an earlier one than the catalog's if the replica could not be read.
	Run int64 `json:"run"`
	// Sum is from [sumOf], or 0 if the replica had no log yet.
	Sum   uint64 `json:"sum"`
	End   int64  `json:"end"`
	Bytes int64  `json:"bytes"`
	// LastEpoch is the leader epoch of the last record, and InSyncAt the one under which the
	// replica had every committed record. Either may be noEpoch.
	LastEpoch int32 `json:"lastEpoch"`
	InSyncAt  int32 `json:"inSyncAt"`
	// Replaces says that the log did not go on from its earlier copy, which is therefore set aside.
	Replaces bool   `json:"replaces,omitempty"`
	Cutoff   cutoff `json:"cutoff"`

	name string // of the partition's directory
}

func (c *replicaCopy) hasLog() bool { return c.Sum != 0 }

// sumOf tells one state of a copy from any other. Each batch has a checksum of its own, and the copy's
// mark and segment list vouch for the batches, so it is enough to cover those two.
func sumOf(layout *manifest.Layout) (uint64, error) {
	if len(layout.Damage) > 0 {
		return 0, layout.Damage[0]
	}
	origin, err := layout.Dir.ReadBackup()
	if err != nil {
		return 0, err
	}
	fields := []int64{int64(origin.Family), layout.Slots.Mark.Start}
	for _, s := range layout.Segments() {
		fields = append(fields, s.Base, s.Next, s.Size, s.MaxTimestamp, int64(s.HeaderSum))
	}
	data, err := binary.Append(nil, binary.BigEndian, fields)
	return xxhash.Sum64(data) | 1, err
}

// readCatalog returns an error that matches fs.ErrNotExist if dir is no backup.
func readCatalog(dir manifest.Dir) (*catalog, error) {
	block, err := dir.Read(datadir.CatalogName, maxCatalogBytes)
	if err == nil {
		block, err = dir.Unseal(datadir.CatalogName, catalogMagic, block)
	}
	if err != nil {
		return nil, withoutRepairAdvice(err)
	}
	c, err := decodeCatalog(block)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir.File(datadir.CatalogName), err)
	}
	return c, nil
}

func decodeCatalog(body []byte) (_ *catalog, err error) {
	c := &catalog{image: metadata.NewImage()}
	if err := json.Unmarshal(body, c); err != nil {
		return nil, err
	}
	if c.Run > 0 {
		if c.image, err = metadata.DecodeImage(c.Image); err != nil {
			return nil, err
		}
	}
	for topic := range c.image.Topics() { // whose names become paths
		if err := metadata.CheckTopicName(topic.Name); err != nil {
			return nil, err
		}
	}
	for i := range c.Copies {
		copied := &c.Copies[i]
		if c.image.Partition(copied.Ref) == nil {
			return nil, errors.New("it lists a copy of a partition that its metadata lacks")
		}
		copied.name = datadir.PartitionName(c.image.TopicByID(copied.Topic).Name, copied.Index)
	}
	return c, nil
}

// write durably replaces the catalog. Only its owner can read it, since the image has the users' credentials.
func (c *catalog) write(dir manifest.Dir) (err error) {
	if c.Run > 0 {
		if c.Image, err = json.Marshal(c.image); err != nil {
			return err
		}
	}
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if dir.FS, err = vfs.WithMode(dir.FS, 0o600); err != nil {
		return err
	}
	if err := dir.Replace(datadir.CatalogName, manifest.Seal(catalogMagic, body)); err != nil {
		return err
	}
	return dir.Sync()
}
