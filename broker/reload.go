package broker

import "errors"

// ReloadTLS reads every listener's TLS files again now, and returns what is wrong with
// them. Where they are not sound, the old ones stay in use. A broker also notices
// changed files by itself, at the next connection.
func (b *Broker) ReloadTLS() (err error) {
	for _, keys := range b.watchedKeys {
		err = errors.Join(err, keys.Reload())
	}
	return err
}
