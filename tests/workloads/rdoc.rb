# Has RDoc document parts of Ruby's own library, over and over.
require "rdoc/rdoc"

files = %w[fileutils.rb pp.rb time.rb].map { |name| File.join(RbConfig::CONFIG["rubylibdir"], name) }
puts "ready"
$stdout.flush
loop { RDoc::RDoc.new.document(["--quiet", "--dry-run", "--ri", "--op", "documents", *files]) }
