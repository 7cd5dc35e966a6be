package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kauri/kauri/internal/store/iolock"
)

// Files are the paths of the PEM files of one end of a TLS connection. Each may be empty.
type Files struct {
	Chain string // the certificate chain, which Kafka calls the keystore
	Key   string // the private key, if it is not in the chain's file
	Trust string // the trusted authorities, which Kafka calls the truststore
}

type contents [3][]byte // in the order of Files

func (f Files) read() (c contents, err error) {
	for i, path := range []string{f.Chain, cmp.Or(f.Key, f.Chain), f.Trust} {
		if path == "" {
			continue
		}
		if c[i], err = os.ReadFile(path); err != nil {
			return c, err
		}
		if !bytes.Contains(c[i], []byte("-----BEGIN ")) {
			return c, fmt.Errorf("%s is not PEM; convert a JKS or PKCS12 store as docs/security.md shows", path)
		}
	}
	return c, nil
}

func (f Files) parse(c contents) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.Chain != "" {
		pair, err := tls.X509KeyPair(c[0], c[1])
		if err != nil && bytes.Contains(c[1], []byte("ENCRYPTED")) {
			return nil, fmt.Errorf("the key in %s is encrypted; decrypt it with 'openssl pkey', and protect the file instead", cmp.Or(f.Key, f.Chain))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Chain, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.Trust != "" {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(c[2]) {
			return nil, fmt.Errorf("%s holds no certificate", f.Trust)
		}
		config.RootCAs, config.ClientCAs = pool, pool
	}
	// A file that is being written may have lost the end of its chain.
	for i, path := range map[int]string{0: f.Chain, 2: f.Trust} {
		if bytes.Count(c[i], []byte("-----BEGIN ")) != bytes.Count(c[i], []byte("-----END ")) {
			return nil, fmt.Errorf("%s is cut off", path)
		}
	}
	return config, nil
}

// Load reads the files once.
func (f Files) Load() (*tls.Config, error) {
	c, err := f.read()
	if err != nil {
		return nil, err
	}
	return f.parse(c)
}

// lookInterval keeps a burst of connections from each reading the files.
const lookInterval = 250 * time.Millisecond

// Keys follow a set of [Files], so that certificates can be rotated without a restart.
// While the files cannot be loaded, the last good contents stay in use.
type Keys struct {
	files  Files
	logger *slog.Logger

	expiries atomic.Pointer[map[string]time.Time] // of the contents in use

	mu        iolock.Mutex // guards the rest, and is held while the files are read
	config    *tls.Config
	loaded    contents
	looked    time.Time
	complaint string // the last error that was logged, so that each is logged once
}

// Watch reads the files, and again whenever they are needed and have changed.
func (f Files) Watch(logger *slog.Logger) (*Keys, error) {
	k := &Keys{files: f, logger: logger}
	return k, k.reload()
}

// Reload reads the files at once, without waiting for a connection to need them.
func (k *Keys) Reload() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.looked = time.Now()
	return k.reload()
}

// reload compares contents, since a renamed file or a switched symlink can have any
// modification time.
func (k *Keys) reload() error {
	c, err := k.files.read()
	if err != nil || k.config != nil && slices.EqualFunc(c[:], k.loaded[:], bytes.Equal) {
		return err
	}
	config, err := k.files.parse(c)
	if err != nil {
		return err
	}
	if k.config != nil {
		k.logger.Info("loaded changed TLS files", "keystore", k.files.Chain)
	}
	// A resumed session shows no certificate, so it would outlive a change of the truststore.
	config.SessionTicketsDisabled = true
	k.config, k.loaded = config, c
	k.expiries.Store(new(k.files.expiries(c)))
	return nil
}

// Config returns a copy of the current configuration, for one connection.
func (k *Keys) Config() *tls.Config {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.looked) >= lookInterval {
		k.looked = time.Now()
		if err := k.reload(); err == nil {
			k.complaint = ""
		} else if err.Error() != k.complaint {
			k.complaint = err.Error()
			k.logger.Warn("cannot load changed TLS files, so the old ones stay in use", "error", err)
		}
	}
	return k.config.Clone()
}
