// Package datadir is a broker's data directory: a directory for each replica, one for the metadata, and
// kauri.node, in which the node keeps what it must know of itself before it can read the metadata.
//
// One process at a time has the directory open. A change of kauri.node is atomic, and durable
// before anything acts on it.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/cluster/diskwatch"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/iolock"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// NodeName is the file that makes a directory a node's.
const NodeName = "kauri.node"

const (
	nodeMagic    = "kaurinod"
	maxNodeBytes = 1 << 20

	// The first release ignores fields that it does not know. It would serve a secured directory
	// to everyone, and knows no journal. So such a directory's file has a version that it refuses.
	firstNodeVersion   = 1
	guardedNodeVersion = 2
)

// ImportName is the file that marks a data directory until an import has finished it.
const ImportName = "kauri.import"

// RecoveryName is the file that marks a data directory from the moment that a recovery from a
// lost majority is decided until it has been carried out.
const RecoveryName = "kauri.recovery"

// RestoreName is the file that marks a data directory until a restore has finished it.
const RestoreName = "kauri.restore"

// CatalogName is the file that makes a directory a node's backup, and so no data directory.
const CatalogName = "kauri.catalog"

// Node is what a data directory knows of itself.
type Node struct {
	ID        int32       `json:"id"`
	Directory metadata.ID `json:"directory"`
	// Cluster is zero until the node has first registered.
	Cluster metadata.ID `json:"cluster"`
	// Epoch is the broker epoch of the node's latest registration.
	Epoch uint64 `json:"epoch"`
	// Settled is a metadata index. Every replica that was assigned to this node up to there has had
	// its directory, so a missing one is a loss. It says nothing of the internal topics; see Used.
	Settled uint64 `json:"settled"`
	// Unsynced says that records may have been acknowledged that are not on disk.
	Unsynced bool `json:"unsynced,omitempty"`
	// Journaled says that acknowledged records may be only in the journal.
	Journaled bool `json:"journaled,omitempty"`
	// WentBack says that a start may have lacked records, and not every replica has caught up since.
	WentBack bool `json:"wentBack,omitempty"`
	// Rejoins says that the metadata was damaged, and is being copied under a new Directory.
	Rejoins bool `json:"rejoins,omitempty"`
	// Peer is the address at which other nodes reach this one, if it has ever had one.
	Peer string `json:"peer,omitempty"`
	// Used names the internal topics' partitions that have had a directory, which they get at their first write.
	Used []string `json:"used,omitempty"`
	// Enforced is the most that any start has demanded of clients, or that an import has found.
	Enforced settings.Enforcement `json:"enforced,omitzero"`
}

func (n *Node) formatVersion() int64 {
	if n.Enforced != (settings.Enforcement{}) || n.Journaled {
		return guardedNodeVersion
	}
	return firstNodeVersion
}

// A Dir is a broker's directory, locked. The replicas' logs are one Set.
type Dir struct {
	dir     manifest.Dir
	logs    *partition.Set
	pool    *fdpool.FS
	reserve *quorum.ReservedFS
	onOS    bool // its files have modes
	onSync  atomic.Pointer[func(time.Duration)]

	updating iolock.Mutex // held while kauri.node is written
	node     atomic.Pointer[Node]
}

// Open locks a directory for a node, and creates it if need be. It fills in the callbacks of opts.
// By default the logs take half of the process's descriptors, which leaves the rest for connections.
func Open(path string, nodeID int32, opts partition.SetOptions) (*Dir, error) {
	d := &Dir{dir: manifest.Dir{FS: opts.FS, Path: path}, onOS: opts.FS == vfs.OS()}
	d.node.Store(new(Node))
	if err := d.dir.Make(); err != nil {
		return nil, err
	}
	if err := CheckKind(d.dir); err != nil {
		return nil, err
	}
	opts.BeforeJournal, opts.OnSync = d.noteJournaled, d.observeSync
	var err error
	if d.logs, err = partition.OpenSet(path, opts); errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use: %w", path, vfs.ErrLocked)
	} else if err != nil {
		return nil, err
	}
	d.pool, _ = d.logs.FS().(*fdpool.FS) // which a Set's file system always is
	d.pool.Favor(filepath.Join(path, quorum.DirName))
	d.reserve = quorum.WithReserve(d.pool, path)
	d.dir.FS = d.reserve
	if err := d.identify(nodeID); err != nil {
		return nil, errors.Join(err, d.logs.Close())
	}
	return d, nil
}

// CheckKind refuses a directory that is neither new nor a finished data directory. It writes nothing.
func CheckKind(dir manifest.Dir) error {
	names, err := dir.FS.List(dir.Path)
	switch {
	case err != nil:
		return err
	case slices.Contains(names, ImportName):
		return fmt.Errorf("%s holds an import that has not finished. Run the same 'kauri import' again", dir.Path)
	case slices.Contains(names, RecoveryName):
		return fmt.Errorf("%s holds a recovery that has not finished. Run 'kauri cluster recover --apply' on it again", dir.Path)
	case slices.Contains(names, RestoreName):
		return fmt.Errorf("%s holds a restore that has not finished. Run the same 'kauri restore' again", dir.Path)
	case slices.Contains(names, CatalogName):
		return fmt.Errorf("%s is a backup, and no data directory. 'kauri restore' makes one from it", dir.Path)
	case slices.Contains(names, "meta.properties"):
		return fmt.Errorf("%s is Kafka's own log directory, as its meta.properties shows. "+
			"kauri keeps its metadata otherwise, so give it another directory, which 'kauri import' can fill from this one", dir.Path)
	case slices.ContainsFunc(names, IsSegment):
		return fmt.Errorf("%s is one partition's directory. A data directory is the one above", dir.Path)
	case !slices.Contains(names, NodeName) && slices.Contains(names, quorum.DirName):
		return fmt.Errorf("%s is gone, and it says which node this is", dir.File(NodeName))
	}
	return nil
}

// identify reads or creates kauri.node, and refuses another node's data directory.
func (d *Dir) identify(nodeID int32) error {
	node, err := ReadNode(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return d.Update(func(n *Node) { *n = Node{ID: nodeID, Directory: metadata.NewID()} })
	}
	if corrupt, ok := errors.AsType[*segment.CorruptError](err); ok {
		return fmt.Errorf("%s is damaged (%w). In a cluster, empty the directory and start again; alone, restore the file from a backup", corrupt.File, corrupt.Err)
	}
	if err != nil {
		return err
	}
	if node.ID != nodeID {
		return fmt.Errorf("%s belongs to node %d, and node.id is %d", d.dir.Path, node.ID, nodeID)
	}
	d.node.Store(&node)
	return d.dir.Sync() // the start that wrote kauri.node may have died before it synced the directory
}

// ReadNode reads kauri.node, and takes no lock.
func ReadNode(dir manifest.Dir) (node Node, _ error) {
	block, err := dir.Read(NodeName, maxNodeBytes)
	if err == nil {
		block, err = dir.UnsealUpTo(guardedNodeVersion, NodeName, nodeMagic, block)
	}
	if err == nil {
		err = json.Unmarshal(block, &node)
	}
	return node, err
}

// IsSegment reports whether a file name is that of a segment's .log file.
func IsSegment(name string) bool {
	_, ext, _ := segment.ParseName(name)
	return ext == segment.LogExt
}

// Node returns what kauri.node holds. It does not wait for an update that is under way.
func (d *Dir) Node() Node { return *d.node.Load() }

// Update durably changes kauri.node. change must not write to the slices that it finds.
func (d *Dir) Update(change func(*Node)) error {
	d.updating.Lock()
	defer d.updating.Unlock()
	node := d.Node()
	change(&node)
	err := WriteNode(d.dir, node)
	if err == nil {
		d.node.Store(&node)
	}
	return err
}

// WriteNode durably writes kauri.node, for a caller that has locked the directory.
func WriteNode(dir manifest.Dir, node Node) error {
	body, err := json.Marshal(node)
	if err == nil {
		err = dir.Replace(NodeName, manifest.SealAs(node.formatVersion(), nodeMagic, body))
	}
	if err != nil {
		return err
	}
	return dir.Sync()
}

// NoteUnsynced must succeed before a record is written that will be acknowledged without a sync.
func (d *Dir) NoteUnsynced() error {
	if d.node.Load().Unsynced {
		return nil
	}
	return d.Update(func(n *Node) { n.Unsynced = true })
}

// NoteSynced says that every record is on disk. If that cannot be stored, [Node.Unsynced] stays
// set, and the next start tells the controller that its replicas may have lost records.
func (d *Dir) NoteSynced() {
	if d.Node().Unsynced {
		_ = d.Update(func(n *Node) { n.Unsynced = false })
	}
}

// Partition returns the directory of a name from [PartitionName].
func (d *Dir) Partition(name string) manifest.Dir {
	return manifest.Dir{FS: d.dir.FS, Path: filepath.Join(d.dir.Path, name)}
}

// Has reports whether a partition of an internal topic has, or should have, a directory.
func (d *Dir) Has(name string) bool {
	_, err := d.dir.FS.Stat(d.dir.File(name))
	return !errors.Is(err, fs.ErrNotExist) || slices.Contains(d.Node().Used, name)
}

func (d *Dir) noteJournaled() error {
	if d.Node().Journaled {
		return nil
	}
	return d.Update(func(n *Node) { n.Journaled = true })
}

// Close unlocks the directory, whose logs have been closed.
func (d *Dir) Close() error {
	if d.Node().Journaled && d.logs.Stats().DependentLogs == 0 {
		_ = d.Update(func(n *Node) { n.Journaled = false }) // if it stays set, only the first release is kept out
	}
	return d.logs.Close()
}

// FS returns the file system through which the directory must be used.
func (d *Dir) FS() vfs.FS { return d.dir.FS }

// Logs returns the Set in which the replicas' logs are opened.
func (d *Dir) Logs() *partition.Set { return d.logs }

// Heed has a watch look after the directory's calls, and keep clients' records out of
// its headroom. It must come before any log is opened.
func (d *Dir) Heed(watch *diskwatch.Watch) {
	watch.Track(d.pool)
	d.reserve.Headroom = watch
}

// ObserveSyncs has observe told how long each sync of a file takes.
func (d *Dir) ObserveSyncs(observe func(took time.Duration)) { d.onSync.Store(&observe) }

func (d *Dir) observeSync(took time.Duration) {
	if observe := d.onSync.Load(); observe != nil {
		(*observe)(took)
	}
}

// HasGoneBack reports whether the directory may lack records that it once had, given the
// broker as it has just registered. A directory whose broker epoch is behind the last one that served is an old copy.
func (n Node) HasGoneBack(registered metadata.Broker) bool {
	return n.WentBack || n.Unsynced || n.Epoch < registered.ServedAs
}

// StoredNodeID returns the number of the node that a data directory belongs to. It finds
// none in a new directory, nor in a damaged one, which [Open] then reports.
func StoredNodeID(dir manifest.Dir) (id int32, found bool) {
	node, err := ReadNode(dir)
	if err != nil {
		return 0, false
	}
	return node.ID, true
}

// Root returns the directory itself.
func (d *Dir) Root() manifest.Dir { return d.dir }
